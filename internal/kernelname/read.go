package kernelname

import (
	"regexp"
	"strconv"
	"strings"
)

// Only so much of a demangled symbol is read.
const (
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

// lengthPrefix finds where an identifier starts in a mangled symbol. Numbers of other kinds are matched first, and so
// skipped: literals, substitutions, template parameters and float types.
var lengthPrefix = regexp.MustCompile(`L[a-z]n?\d+E|[ST][0-9A-Z]{1,2}_|DF\d+[b_]|\d+E|(\d+)`)

// skim reads the identifiers of a symbol that cannot be demangled. The first unbroken run of them is the kernel's
// qualified name, and the rest stand in for its template arguments.
func skim(symbol string) node {
	var path []string
	var args []node
	inName := true
	for rest := symbol; ; {
		at := lengthPrefix.FindStringSubmatchIndex(rest)
		if at == nil {
			break
		}
		length, err := strconv.Atoi(rest[at[0]:at[1]])
		inName = len(path) == 0 || inName && at[0] == 0 && err == nil
		if rest = rest[at[1]:]; err != nil || length == 0 || length > len(rest) {
			continue
		}
		switch identifier := rest[:length]; {
		case strings.HasPrefix(identifier, "_GLOBAL__N"):
		case inName:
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
