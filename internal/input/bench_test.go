package input

import "testing"

func BenchmarkAggregateOfARealTrace(b *testing.B) {
	expectedFigures(b)
	plain := plainTrace(b, "nccl.json.gz")
	path := oneFile(b, string(plain))
	b.SetBytes(int64(len(plain)))
	b.ReportAllocs()
	for b.Loop() {
		_, _, err := load(path)
		must(b, err)
	}
}
