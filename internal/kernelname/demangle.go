package kernelname

import (
	"regexp"
	"time"

	"github.com/ianlancetaylor/demangle"
)

// The demangler cannot be interrupted, and a few hundred crafted bytes can cost it all of a machine's memory: each
// back-reference can double its work.
const (
	// maxMangled is several times the longest real symbols, CUTLASS's and Composable Kernel's.
	maxMangled = 8 << 10
	// maxReferences is likewise several times what they have.
	maxReferences = 512
	// referencesPerProbe bounds the growth from one probe to the next, to 2^4 times.
	referencesPerProbe = 4
	// slowProbe is over ten times what the longest real symbols take.
	slowProbe = 5 * time.Millisecond
	// probeTries keeps a busy machine from making a real symbol look slow.
	probeTries = 5
)

var backReference = regexp.MustCompile(`S[0-9A-Z]*_`)

// demangleBounded returns the qualified name and the template arguments of a mangled function, or false if the symbol
// is malformed or too costly.
func demangleBounded(symbol string) (demangled string, ok bool) {
	defer func() {
		// The demangler panics on a few malformed symbols.
		if recover() != nil {
			ok = false
		}
	}()
	symbol = symbol[:min(len(symbol), maxMangled)]
	// Longer and longer prefixes show an explosion while it is still small.
	references := backReference.FindAllStringIndex(symbol, maxReferences)
	if len(references) == maxReferences {
		symbol = symbol[:references[maxReferences-1][0]]
	}
	for i := 2 * referencesPerProbe; i < len(references); i += referencesPerProbe {
		if !parsesQuickly(symbol[:references[i][0]]) {
			return "", false
		}
	}
	demangled, err := demangle.ToString(symbol, demangle.NoParams, demangle.NoRust, demangle.NoABITags,
		demangle.MaxLength(maxTextBits))
	return demangled, err == nil && demangled != ""
}

func parsesQuickly(prefix string) bool {
	for range probeTries {
		start := time.Now()
		_, _ = demangle.ToAST(prefix, demangle.NoParams) // Most prefixes are malformed; only the time matters.
		if time.Since(start) < slowProbe {
			return true
		}
	}
	return false
}
