package identity

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
)

// Node is where an agent runs.
type Node struct {
	// Proc is the /proc of the agent's pid namespace.
	Proc     fs.FS
	Hostname string
	// Own has the agent's Downward API variables. An agent with a pod's name is that pod's sidecar.
	Own Variables
}

// Here describes the place of this program.
func Here() Node {
	n := Node{Proc: os.DirFS("/proc"), Own: Variables{}}
	n.Hostname, _ = os.Hostname()
	for _, name := range []string{JobVariable, PodVariable, NamespaceVariable, PodUIDVariable, NodeVariable} {
		n.Own[name] = os.Getenv(name)
	}
	return n
}

// Self describes the agent. Its ID is the name of its pod or else of its machine.
func (n Node) Self() activity.Process {
	p := activity.Process{Node: n.Own[NodeVariable], Pod: n.Own[PodVariable], Namespace: n.Own[NamespaceVariable]}
	p.Host = cmp.Or(p.Node, n.Hostname)
	if p.ID = p.Host; p.Pod != "" {
		p.ID = path.Join(p.Namespace, p.Pod)
	}
	return p
}

// Peer is what the kernel says of the other end of a socket.
type Peer struct {
	// PID is zero for a process outside the agent's pid namespace and those below it.
	PID, UID int
}

// Correct replaces what a process has claimed, through its variables, with what the agent and the kernel know.
func (n Node) Correct(p *activity.Process, claimed Variables, peer Peer) {
	if peer.PID != 0 && peer.PID != p.PID {
		p.PID, p.InnerPID = peer.PID, p.PID
	}
	p.User = &peer.UID
	p.Node = cmp.Or(n.Own[NodeVariable], claimed[NodeVariable], p.Node)
	p.Host = cmp.Or(p.Node, n.Hostname, p.Host)

	place := parseCgroup(n.read(peer.PID, "cgroup"))
	if !place.placed {
		place = parseCgroup(claimed[cgroupEntry])
	}
	if differ(p.PodUID, place.podUID) {
		p.Pod, p.Namespace = "", ""
	}
	p.ContainerID, p.PodUID = cmp.Or(place.container, p.ContainerID), cmp.Or(place.podUID, p.PodUID)
	p.SlurmJob = cmp.Or(place.slurmJob, p.SlurmJob)

	var sidecarsJob string
	if !differ(n.Own[PodUIDVariable], place.podUID) {
		p.Pod, p.Namespace = cmp.Or(n.Own[PodVariable], p.Pod), cmp.Or(n.Own[NamespaceVariable], p.Namespace)
		p.PodUID, sidecarsJob = cmp.Or(n.Own[PodUIDVariable], p.PodUID), n.Own[JobVariable]
	}
	p.Job = cmp.Or(claimed[JobVariable], sidecarsJob, p.SlurmJob, p.Job)
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

// Behind returns the process for which a peer speaks, given its pid as the peer sees it. That is the peer itself,
// unless the kernel confirms that the pid is of a process of the same user.
func (n Node) Behind(peer Peer, pid int) (_ Peer, confirmed bool) {
	users := n.status(pid, "Uid")
	if len(n.status(peer.PID, "NSpid")) == 1 && len(users) > 1 && users[1] == strconv.Itoa(peer.UID) {
		return Peer{PID: pid, UID: peer.UID}, true
	}
	return peer, false
}

// Birth returns text that tells the process from others that have had its pid, or "" when there is no such process.
func (n Node) Birth(pid int) string {
	stat := n.read(pid, "stat")
	// The command's name is in brackets, and may hold anything.
	const state, startTime = 0, 19
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > startTime && fields[state] != "Z" {
		return fields[startTime]
	}
	return ""
}

func (n Node) status(pid int, key string) []string {
	_, rest, _ := strings.Cut(n.read(pid, "status"), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// read gives "" for a process that is gone or hidden.
func (n Node) read(pid int, file string) string {
	text, _ := fs.ReadFile(n.Proc, strconv.Itoa(pid)+"/"+file)
	return string(text)
}
