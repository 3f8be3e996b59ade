package torchtrace

import (
	"bytes"
	"strconv"

	"github.com/gpuspan/gpuspan/activity"
)

// parseDecimal returns a JSON number times ten to the shift, rounded to an integer. It is exact, where a float64 holds
// the time since 1970 only to a quarter of a microsecond. What is no number, or not under activity.MaxTime, is absent.
func parseDecimal(number []byte, shift int) int64 {
	number, negative := bytes.CutPrefix(number, []byte("-"))
	// whole is how many of the digits lie before the point.
	whole, digits := -1, 0
scan:
	for i, c := range number {
		switch {
		case isDigit(c):
			digits++
		case c == '.' && whole < 0:
			whole = i
		case c == 'e' || c == 'E':
			exponent, err := strconv.ParseInt(string(number[i+1:]), 10, 10)
			if err != nil {
				return absent
			}
			number, shift = number[:i], shift+int(exponent)
			break scan
		default:
			return absent
		}
	}
	if digits == 0 {
		return absent
	}
	if whole < 0 {
		whole = digits
	}
	digit := func(i int) int64 {
		switch {
		case i < 0 || i >= digits:
			return 0
		case i >= whole:
			i++
		}
		return int64(number[i] - '0')
	}
	var v int64
	for i := range whole + shift {
		if v >= activity.MaxTime/10 {
			return absent
		}
		v = v*10 + digit(i)
	}
	if digit(whole+shift) >= 5 {
		v++
	}
	if negative {
		return -v
	}
	return v
}

// integer is a whole number in JSON, also one that a tool has written again as 1.0 or "1".
type integer int64

func (n *integer) UnmarshalJSON(number []byte) error {
	if string(number) == "null" {
		return nil
	}
	if *n = integer(parseDecimal(bytes.Trim(number, `"`), 0)); *n == absent {
		return strconv.ErrSyntax
	}
	return nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
