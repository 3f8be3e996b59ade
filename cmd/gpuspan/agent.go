package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/agent"
)

// drainTime is within the 30 seconds that Kubernetes allows by default.
const drainTime = 20 * time.Second

func init() {
	config := agent.Config{LongLived: true}
	var logFormat string
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Serve the GPU processes of a node or a pod until stopped",
		Long: "Serve every process whose shim connects to the socket, until SIGTERM or SIGINT.\n\n" +
			"The standard OTEL_* variables configure export. top and capture work without them.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch logFormat {
			case "text":
				config.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
			case "json":
				config.Logger = slog.New(slog.NewJSONHandler(os.Stderr, nil))
			default:
				return fmt.Errorf("--log-format is %q; write text or json", logFormat)
			}
			return serveUntilStopped(cmd.Context(), config)
		},
	}
	cmd.Flags().StringVar(&config.Socket, "socket", "@gpuspan/agent", "where processes connect: a `path`, or @name in the abstract namespace")
	cmd.Flags().BoolVar(&config.AnyUser, "any-user", false, "serve other users' processes too, as root always does")
	cmd.Flags().StringVar(&logFormat, "log-format", "text", "text or json")
	addAgentFlags(cmd.Flags(), &config)
	root.AddCommand(cmd)
}

func serveUntilStopped(ctx context.Context, config agent.Config) error {
	if config.Socket == "" {
		return errors.New("--socket is empty, so no process could connect")
	}
	stopped, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	a, err := agent.New(config)
	if err != nil {
		return err
	}
	exporting, err := a.Exporting()
	if err == nil {
		config.Logger.Info("listening", "socket", config.Socket, "control", config.Control, "exporting", exporting)
		<-stopped.Done()
		stop() // A second signal ends the program at once.
		config.Logger.Info("draining")
	}
	ctx, cancel := context.WithTimeout(ctx, drainTime)
	defer cancel()
	result, drainErr := a.Shutdown(ctx)
	if err = errors.Join(err, drainErr); err != nil {
		return err
	}
	if result.ExportError != nil {
		config.Logger.Warn("not everything was exported", "error", result.ExportError)
	}
	config.Logger.Info("stopped")
	return nil
}
