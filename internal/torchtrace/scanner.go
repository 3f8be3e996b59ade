package torchtrace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/go-faster/jx"
)

const firstBufferBytes = 256 << 10

// want says what the parser takes next.
type want uint8

const (
	wantValue want = iota
	// wantOpening takes the bracket of a list or an object by itself.
	wantOpening
	// wantEvent takes a value, or an event that is not valid JSON.
	wantEvent
)

// scanner cuts a stream of JSON into punctuation and whole values, so that only one value is in memory at a time.
type scanner struct {
	tokens *bufio.Scanner
	json   jx.Decoder
	want   want
	// start is the offset of the latest token, and scanned that of its end.
	start, scanned int64
	// fault says why the latest token, an event, is not valid JSON.
	fault error
}

// fullReader fills the buffer in each read, so that a large value is not scanned again after each small piece.
type fullReader struct{ in io.Reader }

func (f fullReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.in.Read(p[n:])
		n += more
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errCutOff
	case err != nil && !errors.Is(err, io.EOF):
		err = fmt.Errorf("the trace is damaged or unreadable: %w", err)
	}
	return n, err
}

var errCutOff = errors.New("the trace is cut off: was it written and copied to its end?")

func newScanner(in io.Reader) *scanner {
	s := &scanner{tokens: bufio.NewScanner(fullReader{in})}
	s.tokens.Buffer(make([]byte, firstBufferBytes), maxValueBytes)
	s.tokens.Split(s.split)
	return s
}

// next returns a token, which is not empty and holds until the next call.
func (s *scanner) next(w want) ([]byte, error) {
	if s.want = w; s.tokens.Scan() {
		return s.tokens.Bytes(), nil
	}
	switch err := s.tokens.Err(); {
	case err == nil:
		return nil, errCutOff
	case errors.Is(err, bufio.ErrTooLong):
		return nil, pastLimit("an event or a field is larger than %d MiB", maxValueBytes>>20)
	default:
		return nil, err
	}
}

func (s *scanner) expect(punctuation string) error {
	token, err := s.next(wantOpening)
	if err == nil && string(token) != punctuation {
		return s.unexpected()
	}
	return err
}

// list gives the first token of each item to a function, which takes the rest, up to the closing bracket.
func (s *scanner) list(closing string, first want, item func(token []byte) error) error {
	for {
		token, err := s.next(first)
		if err != nil || string(token) == closing {
			return err
		}
		if err := item(token); err != nil {
			return err
		}
		if token, err = s.next(wantOpening); err != nil || string(token) == closing {
			return err
		}
		if string(token) != "," {
			return s.unexpected()
		}
	}
}

// end checks that nothing follows. Reading to the end also makes a decompressor check its sum.
func (s *scanner) end() error {
	if s.want = wantOpening; s.tokens.Scan() {
		return s.malformed(errors.New("more text follows the first JSON value"))
	}
	return s.tokens.Err()
}

func (s *scanner) unexpected() error {
	return s.malformed(fmt.Errorf("unexpected %.20q", s.tokens.Bytes()))
}

func (s *scanner) malformed(cause error) error {
	for errors.Unwrap(cause) != nil { // The decoder wraps an error once for each level of nesting.
		cause = errors.Unwrap(cause)
	}
	if strings.HasPrefix(cause.Error(), "depth:") {
		return pastLimit("it is nested deeper than 10,000 levels")
	}
	return fmt.Errorf("the JSON is malformed in the part that starts at byte %d: %w", s.start, cause)
}

func (s *scanner) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	rest := bytes.TrimLeft(data, " \t\r\n")
	advance = len(data) - len(rest)
	s.start, s.fault = s.scanned+int64(advance), nil
	switch {
	case len(rest) == 0:
	case strings.IndexByte(",:]}", rest[0]) >= 0, s.want == wantOpening && (rest[0] == '[' || rest[0] == '{'):
		token = rest[:1]
	default:
		token, err = s.value(rest, atEOF)
	}
	s.scanned = s.start + int64(len(token))
	return advance + len(token), token, err
}

// value returns the value that data starts with, or nil if it needs more data.
func (s *scanner) value(data []byte, atEOF bool) ([]byte, error) {
	s.json.ResetBytes(data)
	value, err := s.json.Raw()
	short := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || len(value) == len(data)
	switch {
	case short && atEOF:
		return nil, errCutOff
	case short:
		return nil, nil
	case err == nil:
		return value, nil
	case s.want != wantEvent || data[0] != '{':
		return nil, s.malformed(err)
	}
	event, needsMore := brokenEvent(data)
	if event == nil && (atEOF || !needsMore) {
		return nil, s.malformed(err)
	}
	s.fault = err
	return event, nil
}

// eventEnd is the text between two events as PyTorch lays them out.
var eventEnd = regexp.MustCompile(`\n  \}(,\r?\n  \{)`)

// brokenEvent finds the end of an event that is not valid JSON. PyTorch writes these: it leaves quotes, backslashes
// and control characters in names as they are, and has written inf and N/A for numbers. The event is nil where the
// text looks damaged instead, and so could be hiding other events.
func brokenEvent(data []byte) (event []byte, needsMore bool) {
	const reach = 64 << 10
	at := eventEnd.FindSubmatchIndex(data[:min(len(data), reach)])
	if at == nil {
		return nil, len(data) < reach
	}
	if event = data[:at[2]]; bytes.Count(event, []byte(`"ph":`)) != 1 || bytes.IndexByte(event, 0) >= 0 {
		return nil, false
	}
	return event, false
}
