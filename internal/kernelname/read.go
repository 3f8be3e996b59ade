package kernelname

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// Only so much of a symbol is read. The longest real ones, CUTLASS's and Composable Kernel's, are a few KiB mangled.
const (
	maxMangled  = 8 << 10
	maxTextBits = 16
	maxText     = 1 << maxTextBits
)

// read turns a symbol into a tree, and reports whether the tree stands for all of it.
func read(symbol string) (kernel node, whole bool) {
	if strings.HasPrefix(symbol, "_Z") {
		demangled, ok := demangleBounded(symbol)
		if !ok {
			return skim(symbol[:min(len(symbol), maxMangled)]), false
		}
		symbol = demangled
	}
	whole = len(symbol) < maxText
	symbol = symbol[:min(len(symbol), maxText)]
	if kernel, ok := parse(symbol); ok {
		return kernel, whole
	}
	return node{name: symbol}, whole
}

func demangleBounded(symbol string) (demangled string, ok bool) {
	if len(symbol) > maxMangled {
		return "", false
	}
	defer func() {
		// The demangler panics on a few malformed symbols.
		if recover() != nil {
			ok = false
		}
	}()
	demangled, err := demangle.ToString(symbol, demangle.NoParams, demangle.NoRust, demangle.NoABITags,
		demangle.MaxLength(maxTextBits))
	return demangled, err == nil && demangled != ""
}

// lengthPrefix finds where an identifier starts in a mangled symbol. Numbers of other kinds are matched first, and so
// skipped: literals, substitutions, template parameters and float types.
var lengthPrefix = regexp.MustCompile(`L[a-z]n?\d+E|[ST][0-9A-Z]{1,2}_|DF\d+[b_]|\d+E|(\d+)`)

// skim reads the identifiers of a symbol that cannot be demangled. The first unbroken run of them is the kernel's
// qualified name, and the rest stand in for its template arguments.
func skim(symbol string) node {
	var path []string
	var args []node
	for rest := symbol; ; {
		at := lengthPrefix.FindStringSubmatchIndex(rest)
		if at == nil {
			break
		}
		length, err := strconv.Atoi(rest[at[0]:at[1]])
		if rest = rest[at[1]:]; err != nil || length == 0 || length > len(rest) {
			continue
		}
		switch identifier := rest[:length]; {
		case strings.HasPrefix(identifier, "_GLOBAL__N"):
		case len(path) == 0 || at[0] == 0 && len(args) == 0:
			path = append(path, identifier)
		default:
			args = append(args, leaf(identifier))
		}
		rest = rest[length:]
	}
	if len(path) == 0 {
		return node{name: symbol}
	}
	return node{scopes: path[:len(path)-1], name: path[len(path)-1], args: args}
}
