package identity

import (
	"cmp"
	"regexp"
	"strings"
)

// cgroup is what a process's place in the cgroup tree says of it.
type cgroup struct {
	container, podUID, slurmJob string
	// placed is false at the root, which is all that a process in a cgroup namespace sees.
	placed bool
}

var (
	// cgroupfs has podUID, and systemd kubepods-QOS-podUID.slice with underscores. A static pod's UID has no dashes.
	podFolder = regexp.MustCompile(`(?:^|-)pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?:$|\.slice)`)
	// cgroupfs has the id alone, systemd RUNTIME-ID.scope, and containerd with mixed drivers SLICE:cri-containerd:ID.
	containerFolder = regexp.MustCompile(`(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$`)
	slurmFolder     = regexp.MustCompile(`^job_([0-9]+)$`)
)

// parseCgroup reads the text of /proc/PID/cgroup, of either version.
func parseCgroup(text string) (c cgroup) {
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			one := parsePath(fields[2])
			c = cgroup{
				cmp.Or(c.container, one.container), cmp.Or(c.podUID, one.podUID), cmp.Or(c.slurmJob, one.slurmJob),
				c.placed || one.placed,
			}
		}
	}
	return c
}

// parsePath takes the outermost of each, since a workload may be free to name the folders below its own.
func parsePath(path string) cgroup {
	c := cgroup{placed: strings.Trim(path, "/") != ""}
	var inSlurm, delegated bool
	for folder := range strings.SplitSeq(path, "/") {
		if m := podFolder.FindStringSubmatch(folder); m != nil && c.podUID == "" && !delegated {
			// A container around the pod is its node, as under kind.
			c.podUID, c.container = strings.ReplaceAll(m[1], "_", "-"), ""
		}
		if m := containerFolder.FindStringSubmatch(folder); m != nil && c.container == "" && !strings.Contains(folder, "conmon") {
			c.container = m[1]
		}
		if m := slurmFolder.FindStringSubmatch(folder); m != nil && c.slurmJob == "" && inSlurm && !delegated {
			c.slurmJob = m[1]
		}
		inSlurm = inSlurm || strings.Contains(folder, "slurm")
		delegated = delegated || strings.HasPrefix(folder, "user@")
	}
	return c
}
