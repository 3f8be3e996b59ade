package integration

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// tool returns the path of a program from DEPLOY_TOOLS or PATH, and skips the test where there is none.
func tool(t *testing.T, name string) string {
	t.Helper()
	if folder := os.Getenv("DEPLOY_TOOLS"); folder != "" {
		return filepath.Join(folder, name)
	}
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skipf("%s is not installed; .ci/run installs it", name)
	}
	return path
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var complaints strings.Builder
	cmd.Stderr = &complaints
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, printed, &complaints)
	}
	return string(printed)
}

// background runs a program until the test ends.
func background(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var log strings.Builder
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("%s last wrote:\n%s", filepath.Base(cmd.Path), log.String()[max(0, log.Len()-600):])
		}
	})
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// cluster is a real Kubernetes API server, with no controller and no node.
type cluster struct {
	url, token, folder string
	client             *http.Client
}

func startCluster(t *testing.T) cluster {
	etcd, apiServer, a := tool(t, "etcd"), tool(t, "kube-apiserver"), freeAddresses(t, 3)
	c := cluster{url: "https://" + a[2], token: rand.Text(), folder: t.TempDir()}
	in := func(name string) string { return filepath.Join(c.folder, name) }
	background(t, exec.Command(etcd, "--data-dir="+in("etcd"), "--listen-client-urls=http://"+a[0],
		"--advertise-client-urls=http://"+a[0], "--listen-peer-urls=http://"+a[1]))

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	must(t, os.WriteFile(in("key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600))
	must(t, os.WriteFile(in("tokens"), []byte(c.token+",test,1,system:masters\n"), 0o600))
	host, port, _ := net.SplitHostPort(a[2])
	background(t, exec.Command(apiServer, "--etcd-servers=http://"+a[0], "--bind-address="+host, "--secure-port="+port,
		"--advertise-address="+host, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--cert-dir="+c.folder, "--token-auth-file="+in("tokens"), "--authorization-mode=RBAC",
		"--service-account-issuer=test", "--service-account-key-file="+in("key"), "--service-account-signing-key-file="+in("key"),
		"--disable-admission-plugins=ServiceAccount", "--feature-gates=MutatingAdmissionPolicy=true",
		"--runtime-config=admissionregistration.k8s.io/v1beta1=true"))

	await(t, "the API server", func() bool {
		certificate, _ := os.ReadFile(in("apiserver.crt"))
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(certificate)
		c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}}
		_, err := c.request(http.MethodGet, "/readyz", nil)
		return err == nil
	})
	return c
}

// request sends YAML or JSON. An unknown field is an error.
func (c cluster) request(method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequest(method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	query := request.URL.Query()
	query.Set("fieldValidation", "Strict")
	request.URL.RawQuery = query.Encode()
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s", method, path, answer)
	}
	return answer, err
}

func (c cluster) do(t *testing.T, method, path, body string) []byte {
	t.Helper()
	answer, err := c.request(method, path, []byte(body))
	must(t, err)
	return answer
}

func (c cluster) helm(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command(tool(t, "helm"), args...)
	cmd.Env = []string{
		"HOME=" + c.folder, "HELM_NAMESPACE=gpuspan", "HELM_KUBEAPISERVER=" + c.url, "HELM_KUBETOKEN=" + c.token,
		"HELM_KUBECAFILE=" + filepath.Join(c.folder, "apiserver.crt"),
	}
	return cmd
}
