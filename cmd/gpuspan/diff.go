package main

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/internal/diff"
	"github.com/gpuspan/gpuspan/internal/input"
)

// regressed is how diff ends when --fail-over is exceeded. Errors give 1, and a crash of any Go program 2.
const regressed exitStatus = 3

func init() { root.AddCommand(newDiffCommand()) }

type diffOptions struct {
	json, all bool
	failOver  string
}

func newDiffCommand() *cobra.Command {
	var o diffOptions
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Say what got slower or faster between two runs",
		Long: "Say what got slower or faster from run A to run B: per step, by state, class and kernel, with noise told\n" +
			"apart from change. Each run is a recording, a PyTorch profiler trace, or a folder with a file for each rank.",
		Example: "  gpuspan diff before.gpuspan after.gpuspan\n  gpuspan diff --fail-over 5 main/ branch/",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("diff takes two runs, A and B, and got %d; put the ranks of one run in a folder", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0], args[1]) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.json, "json", false, "print JSON, with every row")
	flags.BoolVar(&o.all, "all", false, "print every kernel of every GPU, and not only the largest changes")
	flags.StringVar(&o.failOver, "fail-over", "",
		fmt.Sprintf("exit with status %d if a step is slower by more than its noise and more than `PERCENT`", int(regressed)))
	flags.Lookup("json").Annotations = map[string][]string{variableAnnotation: {"GPUSPAN_DIFF_JSON"}}
	flags.Lookup("all").Annotations = map[string][]string{variableAnnotation: {"GPUSPAN_DIFF_ALL"}}
	return cmd
}

func (o *diffOptions) run(cmd *cobra.Command, pathA, pathB string) error {
	limit, gated := 0.0, cmd.Flags().Changed("fail-over")
	if gated {
		var err error
		limit, err = strconv.ParseFloat(strings.TrimSuffix(o.failOver, "%"), 64)
		if err != nil || limit < 0 || math.IsNaN(limit) || math.IsInf(limit, 0) {
			return fmt.Errorf("--fail-over takes a percentage, such as 5, and not %q", o.failOver)
		}
	}
	a, err := measureRun(pathA)
	if err != nil {
		return err
	}
	b, err := measureRun(pathB)
	if err != nil {
		return err
	}
	result, err := diff.Compare(a, b)
	if err != nil {
		return err
	}
	if o.json {
		err = result.WriteJSON(cmd.OutOrStdout())
	} else {
		err = result.WriteText(cmd.OutOrStdout(), o.all)
	}
	if err != nil || !gated {
		return err
	}
	if result.Exceeds(limit) {
		warnf("over the limit of %g%%. %s", limit, result.Worst().Summary())
		return regressed
	}
	if worst := result.Worst(); worst.Total.Percent != nil && *worst.Total.Percent > limit {
		warnf("over the limit of %g%%, but not counted. %s", limit, worst.Summary())
	}
	return nil
}

func measureRun(path string) (*diff.Run, error) {
	in, err := input.Open([]string{path}, input.Options{Progress: os.Stderr, Warn: func(line string) { warnf("%s", line) }})
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return diff.Measure(path, in)
}
