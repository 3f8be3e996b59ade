package pause

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	maxRule = 250
	// These keep users from filling the part of the file that shims read.
	rulesPerUser = 32
	usersBytes   = largestFile / 2
)

// Change is one use of the switch.
type Change struct {
	Resume bool
	// Resuming All lifts every rule that the user may lift.
	Rules Rules
	// User is nil for root and the agent's owner. Anyone else sets and lifts only rules that are narrowed to them.
	User *int
}

func (c Change) apply(rules Rules) (Rules, error) {
	rules = slices.Clone(rules)
	isUsers := func(r Rule) bool {
		user, _ := r.split()
		return c.User == nil || user == strconv.Itoa(*c.User)
	}
	for _, asked := range c.Rules {
		if len(asked) > maxRule || strings.ContainsFunc(string(asked), unicode.IsControl) ||
			strings.TrimSpace(string(asked)) != string(asked) {
			return nil, fmt.Errorf("%.60q is too long for a rule, or has a control character or a space at its end", asked)
		}
		if c.Resume {
			rules = slices.DeleteFunc(rules, func(r Rule) bool {
				_, rest := r.split()
				return isUsers(r) && !r.isComment() && (asked == All || rest == asked)
			})
			continue
		}
		if c.User != nil {
			asked = asked.For(*c.User)
		}
		if !slices.Contains(rules, asked) {
			rules = append(rules, asked)
		}
	}
	if c.User != nil && !c.Resume {
		others := slices.DeleteFunc(slices.Clone(rules), isUsers)
		if len(rules)-len(others) > rulesPerUser || len(lines(rules)) > usersBytes {
			return nil, errors.New("too many pauses are in force; lift yours with gpuspan resume, or pause a whole job")
		}
	}
	return rules, nil
}

func lines(rules Rules) string {
	var text strings.Builder
	for _, r := range rules {
		text.WriteString(string(r) + "\n")
	}
	return text.String()
}
