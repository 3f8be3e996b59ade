package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gdamore/tcell/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/top"
)

func init() {
	var options top.Options
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show live what every traced process does on its GPUs",
		Long: "Show live what every process under gpuspan run or gpuspan agent does on its GPUs.\n\n" +
			"When the output is not a terminal, top watches for one interval and prints plain text.",
		Args: cobra.NoArgs,
	}
	address := addControlFlag(cmd.Flags())
	cmd.Flags().DurationVar(&options.Interval, "interval", time.Second, "time between samples")
	cmd.Flags().BoolVar(&options.SinceStart, "totals", false, "show all time since each process started")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.Interval < 100*time.Millisecond {
			return errors.New("--interval must be at least 100ms, which is how often processes report")
		}
		options.Fetch = func(ctx context.Context) ([]control.Process, error) { return control.Processes(ctx, *address) }
		screen := terminalScreen()
		if screen == nil {
			return top.Print(cmd.Context(), cmd.OutOrStdout(), options)
		}
		defer screen.Fini()
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		top.Show(ctx, screen, options)
		return nil
	}
	root.AddCommand(cmd)
}

// terminalScreen returns nil unless standard output is a terminal that can be drawn on.
func terminalScreen() tcell.Screen {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return nil
	}
	screen, err := tcell.NewTerminfoScreen()
	if err != nil || screen.Init() != nil {
		return nil
	}
	return screen
}
