package main

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/buildx"
)

func init() {
	var compiler, arch string
	cmd := &cobra.Command{
		Use:   "build-shims [DIR]",
		Short: "Compile the libraries that are loaded into a workload",
		Long: "Compile the libraries that are loaded into a workload, and print the folder that holds them.\n\n" +
			"gpuspan run does this by itself on first use, into the user's cache, which is also the default here.\n" +
			"For machines with no compiler, build into DIR, and give that to gpuspan run --shims or name it \"shims\"\n" +
			"and put it beside the program.",
		Example: "  gpuspan build-shims shims\n  gpuspan build-shims --arch arm64 --cc aarch64-linux-gnu-gcc shims",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var folder string
			switch {
			case arch != "amd64" && arch != "arm64":
				return errors.New("--arch must be amd64 or arm64")
			case arch != runtime.GOARCH && compiler == "":
				return fmt.Errorf("--arch %s needs a cross compiler in --cc", arch)
			case len(args) == 1:
				folder = args[0]
				err = buildx.Build(cmd.Context(), folder, buildx.Options{Compiler: strings.Fields(compiler), Arch: arch})
			case compiler != "":
				return errors.New("--cc needs a folder to build into")
			default:
				folder, err = buildx.Find(cmd.Context(), "")
			}
			if err == nil {
				fmt.Println(folder)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&compiler, "cc", "", "the compiler's `command`, with any flags (default $CC, cc, gcc or clang)")
	cmd.Flags().StringVar(&arch, "arch", runtime.GOARCH, "the `CPU` that the compiler builds for: amd64 or arm64")
	root.AddCommand(cmd)
}
