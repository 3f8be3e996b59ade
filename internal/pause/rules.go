// Package pause is the emergency switch: the rules that say which processes are not traced, and the file that keeps
// them.
//
// The file is `paused` in the socket's folder. Shims read it too (native/shared/pause.h), and follow the lines `all`
// and NAME=value with no agent alive. The other lines take effect through an agent's orders.
package pause

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/identity"
)

// Rule is one line of a pause file: `all`, `job KEY`, `process ID` or NAME=value. With `user UID` in front, it
// covers only that user's processes.
type Rule string

// All covers every process.
const All Rule = "all"

// Job covers the processes with a job key, or in a Slurm job.
func Job(key string) Rule { return Rule("job " + key) }

// Process covers one process.
func Process(p *activity.Process) Rule { return Rule("process " + p.ID) }

// For narrows a rule to one user's processes.
func (r Rule) For(uid int) Rule { return Rule(fmt.Sprintf("user %d %s", uid, r)) }

// split gives an empty user for a rule that covers everyone.
func (r Rule) split() (user string, rest Rule) {
	after, narrowed := strings.CutPrefix(string(r), "user ")
	if !narrowed {
		return "", r
	}
	user, after, _ = strings.Cut(after, " ")
	return user, Rule(after)
}

func (r Rule) isUnderstood() bool {
	_, r = r.split()
	kind, value, _ := strings.Cut(string(r), " ")
	return r == All || value != "" && (kind == "job" || kind == "process") || strings.Index(kind, "=") > 0
}

// Covers reports whether the rule pauses a process. Of its environment, only the shared variables are known.
func (r Rule) Covers(p Subject) bool {
	user, r := r.split()
	if user != "" && (p.User == nil || user != strconv.Itoa(*p.User)) {
		return false
	}
	if key, ok := strings.CutPrefix(string(r), "job "); ok {
		return key == p.Job || key == p.SlurmJob
	}
	name, value, _ := strings.Cut(string(r), "=")
	return r == All || r == Process(p.Process) || value != "" && p.Variables[name] == value
}

// forShims returns the lines that make a shim follow the rule by itself, where the rule is not one already.
func (r Rule) forShims() (lines Rules) {
	if key, ok := strings.CutPrefix(string(r), "job "); ok {
		for _, entry := range identity.JobEntries(key) {
			lines = append(lines, Rule(entry))
		}
	}
	return lines
}

// Rules are the lines of a file, in order. Those that are not understood cover nothing.
type Rules []Rule

// Covering returns the first rule that pauses a process, or "".
func (rules Rules) Covering(p Subject) Rule {
	if i := slices.IndexFunc(rules, func(r Rule) bool { return r.Covers(p) }); i >= 0 {
		return rules[i]
	}
	return ""
}

// parse splits and trims lines as a shim does.
func parse(text string) (rules Rules) {
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\uFEFF"), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.Trim(line, " \t"); line != "" {
			rules = append(rules, Rule(line))
		}
	}
	return rules
}

func (r Rule) isComment() bool { return strings.HasPrefix(string(r), "#") }

// Check returns an error for the first line that is neither a rule nor a comment.
func (rules Rules) Check() error {
	for _, r := range rules {
		if !r.isComment() && !r.isUnderstood() {
			return fmt.Errorf("%.60q is no rule and pauses nothing; write all, job KEY or NAME=value, in UTF-8", r)
		}
	}
	return nil
}
