package kernelname

import (
	"slices"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
)

// maxWords bounds the text that rules look at, in bytes.
const maxWords = 4 << 10

// words splits identifiers at punctuation, at changes of case and around numbers. It returns the pieces in lower case,
// each between spaces: RMSNorm2d_fwd gives " rms norm 2 d fwd ".
func words(identifiers ...string) string {
	b := []byte{' '}
	separate := func() {
		if b[len(b)-1] != ' ' {
			b = append(b, ' ')
		}
	}
	for _, s := range identifiers {
		for i := 0; i < len(s) && len(b) < maxWords; i++ {
			c := s[i]
			if !isDigit(c) && !isLower(c) && !isUpper(c) {
				separate()
				continue
			}
			if i > 0 && (isDigit(c) != isDigit(s[i-1]) || isUpper(c) && (isLower(s[i-1]) || i+1 < len(s) && isLower(s[i+1]))) {
				separate()
			}
			if isUpper(c) {
				c += 'a' - 'A'
			}
			b = append(b, c)
		}
		separate()
	}
	return string(b)
}

// phrase is a run of whole words. In its written form, a '*' at either end lets the word there go on, '^' ties it to the
// start of the text, and '$' to the end.
type phrase struct {
	words      string
	start, end bool
}

// phrases matches a text that has any of them.
type phrases []phrase

func phrasesOf(written string) phrases {
	var all phrases
	for field := range strings.FieldsSeq(written) {
		p := phrase{words(field), field[0] == '^', strings.HasSuffix(field, "$")}
		if field[0] == '*' {
			p.words = p.words[1:]
		}
		if strings.HasSuffix(field, "*") {
			p.words = p.words[:len(p.words)-1]
		}
		all = append(all, p)
	}
	return all
}

func (all phrases) match(text string) bool {
	return slices.ContainsFunc(all, func(p phrase) bool {
		switch {
		case p.start && p.end:
			return text == p.words
		case p.start:
			return strings.HasPrefix(text, p.words)
		case p.end:
			return strings.HasSuffix(text, p.words)
		}
		return strings.Contains(text, p.words)
	})
}

// rule gives its class to a kernel that meets all of its conditions.
type rule struct {
	class      activity.Class
	conditions []condition
}

// condition tests the words of a kernel's qualified name, and those of its template arguments.
type condition func(name, args string) bool

func is(class activity.Class, conditions ...condition) rule { return rule{class, conditions} }

func has(written string) condition {
	all := phrasesOf(written)
	return func(name, _ string) bool { return all.match(name) }
}

func lacks(written string) condition {
	all := phrasesOf(written)
	return func(name, _ string) bool { return !all.match(name) }
}

func hasArg(written string) condition {
	all := phrasesOf(written)
	return func(_, args string) bool { return all.match(args) }
}

// classify applies the rules to the kernel's name. Where that says nothing, its template arguments stand in for it, but
// are too weak a sign for the classes that steps and states are built on.
func classify(kernel node) activity.Class {
	var identifiers []string
	kernel.walk(func(arg node, _ int) {
		if arg.kind == named {
			identifiers = append(identifiers, arg.name)
		}
	})
	args := words(identifiers...)
	if class, ok := firstMatch(words(kernel.qualifiedName()), args); ok {
		return class
	}
	if class, _ := firstMatch(args, args); !class.IsCommunication() && class != activity.Optimizer {
		return class
	}
	return activity.Other
}

func firstMatch(name, args string) (activity.Class, bool) {
	for _, r := range rules {
		if !slices.ContainsFunc(r.conditions, func(holds condition) bool { return !holds(name, args) }) {
			return r.class, true
		}
	}
	return activity.Other, false
}
