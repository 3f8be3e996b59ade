package cupti

import (
	"os/exec"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var onNode = Injection{Front: "/shims/current/amd64/libgpuspan-front.so", Socket: "/run/g/agent.sock"}

func written(t *testing.T, in Injection, format Format, base ...string) string {
	t.Helper()
	var out strings.Builder
	if err := in.Write(&out, format, "/shims", base); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestAShellGetsEveryValueAsItIs(t *testing.T) {
	in := onNode
	in.Socket = "/it's $HOME/`a`\n\"b\""
	base := []string{"LD_PRELOAD=/other.so /old/libgpuspan-front.so", "CUDA_INJECTION64_PATH=/tool.so", "SECRET=1"}
	script := written(t, in, Shell, base...)
	got, err := exec.Command("sh", "-c", script+`printf '%s|' "$GPUSPAN_SOCKET" "$LD_PRELOAD" "$GPUSPAN_NEXT_INJECTION"`).Output()
	if want := in.Socket + "|/other.so:" + in.Front + "|/tool.so|"; err != nil || string(got) != want || strings.Contains(script, "SECRET") {
		t.Errorf("%s gives %q, %v", script, got, err)
	}
}

func TestContainersGetBothFoldersAndTheVariables(t *testing.T) {
	for format, parts := range map[Format][]string{
		Docker:     {"--volume=/run/g:/run/g:ro --volume=/shims:/shims:ro ", "--env=LD_PRELOAD=" + onNode.Front},
		Apptainer:  {"--bind=/run/g:/run/g:ro --bind=/shims:/shims:ro ", "--env=GPUSPAN_SOCKET=/run/g/agent.sock"},
		Kubernetes: {"mountPath: /shims", "path: /run/g\n", "fieldPath: metadata.uid", "value: " + onNode.Front},
		CDI:        {`"gpuspan.io/profiler"`, `"hostPath": "/run/g"`, `"containerPath": "/shims"`, "CUDA_INJECTION64_PATH=" + onNode.Front},
	} {
		text := written(t, onNode, format, "LD_PRELOAD=/hosts.so")
		for _, part := range parts {
			if !strings.Contains(text, part) {
				t.Errorf("%s lacks %q:\n%s", format, part, text)
			}
		}
		if strings.Contains(text, "hosts.so") || strings.Contains(text, "LD_PRELOAD") == (format == CDI) {
			t.Errorf("%s has the wrong preload:\n%s", format, text)
		}
		if err := yaml.Unmarshal([]byte(text), new(any)); err != nil {
			t.Errorf("%s: %v", format, err)
		}
	}
}

func TestWhatAContainerCannotUseIsRefused(t *testing.T) {
	for socket, cause := range map[string]string{"@agent": "abstract", "/my folder/s": "plainer"} {
		in := Injection{Front: onNode.Front, Socket: socket}
		if err := in.Write(new(strings.Builder), Docker, "/shims", nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v", socket, err)
		}
	}
}
