package activity

// Class is the kind of job that a kernel does. It is worked out from the kernel's name and never stored.
type Class uint8

// The classes from AllReduce on are communication.
const (
	Other Class = iota
	GEMM
	Convolution
	Attention
	Normalization
	Softmax
	Elementwise
	Reduction
	Optimizer
	// Indexing is embeddings, gathers and scatters.
	Indexing
	// Sorting is sorts, top-k, random numbers and sampling.
	Sorting
	Pooling
	Loss
	// Layout is kernels that only move data: transposes, concatenation, padding.
	Layout
	// Fused is a compiler's fusion of several of the above.
	Fused
	// Numerics is FFTs, solvers and sparse algebra.
	Numerics
	AllReduce
	AllGather
	ReduceScatter
	AllToAll
	Broadcast
	SendReceive
	// Collective is any other communication.
	Collective
	NumClasses
)

// IsCommunication reports whether kernels of this class exchange data between GPUs.
func (c Class) IsCommunication() bool { return c >= AllReduce }

func (c Class) String() string {
	return [...]string{
		"other", "gemm", "convolution", "attention", "normalization", "softmax", "elementwise", "reduction",
		"optimizer", "indexing", "sorting", "pooling", "loss", "layout", "fused", "numerics",
		"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "send_receive", "collective",
	}[c]
}
