package buckets

import (
	"hash/fnv"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/kernelname"
)

// nameTable is a process's names, with what has been worked out about those that are kernels.
type nameTable struct {
	symbols []string
	// kernels is keyed by symbol, since a source may send one symbol under two indexes.
	kernels map[string]*kernelIdentity
	taken   map[string]bool
}

type kernelIdentity struct {
	symbol, name string
	class        activity.Class
	// index is that of the symbol's first use.
	index uint32
	hash  uint64
}

func newNameTable() nameTable {
	return nameTable{symbols: []string{""}, kernels: map[string]*kernelIdentity{}, taken: map[string]bool{}}
}

func (t *nameTable) add(names []string) { t.symbols = append(t.symbols, names...) }

func (t *nameTable) kernel(index uint32) *kernelIdentity {
	symbol := t.symbols[index]
	if known := t.kernels[symbol]; known != nil {
		return known
	}
	id := &kernelIdentity{symbol: symbol, index: index, name: "(unnamed)"}
	if symbol != "" {
		id.name, id.class = kernelname.Describe(symbol)
	}
	for t.taken[id.name] {
		id.name += "~" + kernelname.Tag(symbol)
	}
	hash := fnv.New64a()
	hash.Write([]byte(symbol))
	id.hash = hash.Sum64()
	t.taken[id.name] = true
	t.kernels[symbol] = id
	return id
}
