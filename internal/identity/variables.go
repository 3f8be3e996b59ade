// Package identity says whose work a process is: its user, container, pod, job and rank.
//
// It has three witnesses. In rising order of trust, they are the variables that the shim shares, the agent's own
// environment, and the kernel. Package kubelet adds the name of a pod that does not give it.
package identity

import (
	"cmp"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
)

// Variables are what a shim shares of its process's environment. native/shim/identity.c lists them.
type Variables map[string]string

// The Downward API's variables, in a workload or in its sidecar.
const (
	JobVariable       = "GPUSPAN_JOB"
	PodVariable       = "GPUSPAN_POD_NAME"
	NamespaceVariable = "GPUSPAN_POD_NAMESPACE"
	PodUIDVariable    = "GPUSPAN_POD_UID"
	NodeVariable      = "GPUSPAN_NODE_NAME"
)

// cgroupEntry is no variable, but a line of the process's /proc/self/cgroup.
const cgroupEntry = "cgroup"

// launchers lists the variables that give a rank and the number of ranks, innermost launcher first.
var launchers = []struct{ rank, size string }{
	{"RANK", "WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"PMI_RANK", "PMI_SIZE"},
	{"SLURM_PROCID", "SLURM_NTASKS"},
}

// Describe fills in what the process claims.
func (v Variables) Describe(p *activity.Process) {
	p.Service, p.Resource, p.TraceParent = v["OTEL_SERVICE_NAME"], v["OTEL_RESOURCE_ATTRIBUTES"], v["TRACEPARENT"]
	p.SlurmJob = v["SLURM_JOB_ID"]
	p.Pod, p.Namespace, p.PodUID = v[PodVariable], v[NamespaceVariable], v[PodUIDVariable]
	p.Job = cmp.Or(v[JobVariable], p.SlurmJob, v.operatorJob())
	for _, launcher := range launchers {
		if rank, err := strconv.Atoi(v[launcher.rank]); err == nil && rank >= 0 {
			size, _ := strconv.Atoi(v[launcher.size])
			p.Rank, p.WorldSize = &rank, max(size, 0)
			p.Job = cmp.Or(p.Job, v["PMIX_NAMESPACE"], v.meetingPlace(p.Host))
			break
		}
	}
}

// meetingPlace is the key of ranks that no scheduler has named.
func (v Variables) meetingPlace(host string) string {
	address := v["MASTER_ADDR"]
	if address == "localhost" || net.ParseIP(address).IsLoopback() {
		address = host
	}
	if address == "" || v["MASTER_PORT"] == "" {
		return address
	}
	return net.JoinHostPort(address, v["MASTER_PORT"])
}

// operatorJob is the job's key outside Slurm.
func (v Variables) operatorJob() string {
	// Every Ray cluster counts its jobs from one, and a worker that was started ahead of its job has no job id.
	ray := strings.Trim(v["RAY_CLUSTER_NAME"]+"/"+v["RAY_JOB_ID"], "/")
	run := v["TORCHELASTIC_RUN_ID"]
	if run == "none" { // torchrun's default
		run = ""
	}
	return cmp.Or(v["JOBSET_NAME"], ray, v.leadersJob(), run)
}

var (
	// A JobSet's pods are JOBSET-REPLICATEDJOB-N-N.JOBSET, and a PyTorchJob's are JOB-master-0 and JOB-worker-N.
	jobSetHost     = regexp.MustCompile(`^([^.]+)-\d+-\d+\.([^.:]+)`)
	pyTorchJobHost = regexp.MustCompile(`^([^.]+)-(?:master|worker)-\d+(?:$|[.:])`)
)

// leadersJob takes the job's name from the address at which its ranks meet, since neither JobSet nor the training
// operator gives a pod that name.
func (v Variables) leadersJob() string {
	if v["KUBERNETES_SERVICE_HOST"] == "" {
		return ""
	}
	for _, name := range []string{"PET_MASTER_ADDR", "PET_RDZV_ENDPOINT", "MASTER_ADDR", "JAX_COORDINATOR_ADDRESS"} {
		if m := jobSetHost.FindStringSubmatch(v[name]); m != nil && strings.HasPrefix(m[1], m[2]+"-") {
			return m[2]
		}
		if m := pyTorchJobHost.FindStringSubmatch(v[name]); m != nil {
			return m[1]
		}
	}
	return ""
}

// JobEntries returns the entries of an environment, as NAME=value, that mark a process of this job. They serve a shim,
// which cannot work a key out. Most keys that come from an address, or from two of Ray's variables, have none.
func JobEntries(job string) []string {
	entries := []string{"PET_MASTER_ADDR=" + job + "-master-0", "MASTER_ADDR=" + job + "-master-0"}
	for _, name := range []string{
		JobVariable, "SLURM_JOB_ID", "JOBSET_NAME", "RAY_CLUSTER_NAME", "RAY_JOB_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE",
	} {
		entries = append(entries, name+"="+job)
	}
	return entries
}
