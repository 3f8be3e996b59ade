// Package kernelname turns a GPU kernel's symbol into a short readable name and a class.
package kernelname

import (
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/ianlancetaylor/demangle"
)

// Describe returns the readable name and the class of the kernel with this symbol, mangled or not.
func Describe(symbol string) (name string, class activity.Class) {
	name = demangle.Filter(symbol, demangle.NoParams, demangle.MaxLength(12))
	lower := strings.ToLower(name)
	for _, r := range []struct {
		word  string
		class activity.Class
	}{
		{"allreduce", activity.AllReduce}, {"nccl", activity.Collective}, {"gemm", activity.GEMM},
		{"adam", activity.Optimizer}, {"elementwise", activity.Elementwise},
	} {
		if strings.Contains(lower, r.word) {
			return name, r.class
		}
	}
	return name, activity.Other
}

// Tag returns a short, stable hash of symbol, to tell apart two kernels that share a name.
func Tag(symbol string) string {
	h := fnv.New32a()
	h.Write([]byte(symbol))
	return fmt.Sprintf("%06x", h.Sum32()&0xffffff)
}
