package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/agent"
	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/pause"
	"github.com/gpuspan/gpuspan/internal/text"
)

func init() {
	const scope = "With no flag, it is for the whole node; for a user other than root and the agent's owner, for all of that user's processes."
	root.AddCommand(
		switchCommand(false, &cobra.Command{
			Use: "pause", Short: "Stop tracing a process, a job or the node",
			Long:    "Stop tracing within two seconds, until gpuspan resume. This works with the agent dead too.\n\n" + scope,
			Example: "  gpuspan pause\n  gpuspan pause --job 4711\n  gpuspan pause --pid 613 --pid 621",
		}),
		switchCommand(true, &cobra.Command{
			Use: "resume", Short: "Lift a pause",
			Long: "Lift what gpuspan pause has set.\n\n" + scope,
		}),
	)
}

func switchCommand(resume bool, cmd *cobra.Command) *cobra.Command {
	want := pause.Request{Resume: resume}
	var socket string
	flags := cmd.Flags()
	flags.StringArrayVar(&want.Jobs, "job", nil, "only the job with this `key`, now and later")
	flags.IntSliceVar(&want.PIDs, "pid", nil, "only the process with this `pid`, as top shows it")
	// GPUSPAN_JOB names the job that this command runs in, and must not narrow an emergency stop.
	_ = flags.SetAnnotation("job", variableAnnotation, []string{"GPUSPAN_PAUSE_JOB"})
	_ = flags.SetAnnotation("pid", variableAnnotation, []string{"GPUSPAN_PAUSE_PID"})
	addSocketFlag(flags, &socket)
	address := addControlFlag(flags)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if slices.Contains(want.Jobs, "") || flags.Changed("job") && len(want.Jobs) == 0 {
			return errors.New("--job is empty")
		}
		outcomes, err := throwSwitch(cmd.Context(), want, socket, *address)
		if len(outcomes) == 0 {
			return err
		}
		return cmp.Or(reportSwitch(want, outcomes), err)
	}
	return cmd
}

// throwSwitch reaches the socket's agent, or stands in for it. The agents at the control address come after, since
// those of gpuspan run follow its file.
func throwSwitch(ctx context.Context, want pause.Request, socket, address string) (outcomes []pause.Outcome, err error) {
	file := pause.FileBeside(socket)
	if _, askErr := control.Ask(ctx, socket); askErr == nil {
		outcomes, err = control.Pause(ctx, want, control.Beside(socket))
	} else if _, statErr := os.Stat(filepath.Dir(file)); file != "" && statErr == nil {
		var outcome pause.Outcome
		if outcome, err = agent.PauseAlone(socket, want); err == nil {
			outcomes = append(outcomes, outcome)
		}
	}
	others, othersErr := control.Pause(ctx, want, address)
	if errors.Is(othersErr, control.ErrNoAgent) && (len(outcomes) > 0 || err != nil) {
		othersErr = nil
	}
	return append(outcomes, others...), cmp.Or(err, othersErr)
}

func reportSwitch(want pause.Request, outcomes []pause.Outcome) error {
	var pids []int
	var held pause.Rules
	for _, outcome := range outcomes {
		pids, held = append(pids, outcome.PIDs...), append(held, outcome.Held...)
	}
	// A process under gpuspan run is known to two agents.
	slices.Sort(pids)
	pids = slices.Compact(pids)
	for _, pid := range want.PIDs {
		if !slices.Contains(pids, pid) {
			return fmt.Errorf("no traced process of yours has pid %d; gpuspan top lists them", pid)
		}
	}
	if len(held) > 0 {
		return fmt.Errorf("still paused by the rule %q; resume that as whoever set it, or take it out of the agent's --pause-file",
			text.Printable(string(held[0])))
	}
	done := "paused"
	if want.Resume {
		done = "resumed"
	}
	if len(pids) > 0 {
		done += "; running processes that this covers: " + strconv.Itoa(len(pids))
	} else if len(want.Jobs) > 0 {
		done += ", though no running process is known to be of that job"
	}
	fmt.Println(done)
	return nil
}
