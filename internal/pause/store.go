package pause

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// largestFile is how much of a file a shim reads.
const largestFile = 16 << 10

// What gpuspan works out stands between these lines, at the top, so that people can append their own.
const (
	beginCopied  Rule = "# Copied from the agent's --pause-file:"
	beginDerived Rule = "# For shims, from the rules for jobs:"
	endDerived   Rule = "# Set by gpuspan pause, or by hand:"
)

// FileBeside returns the path of the pause file of a socket, or "" for an abstract one.
func FileBeside(socket string) string {
	if socket == "" || strings.HasPrefix(socket, "@") {
		return ""
	}
	return filepath.Join(filepath.Dir(socket), "paused")
}

// Read returns a file's lines. A missing file has none.
func Read(path string) (Rules, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	const longest = 1 << 20
	text, err := io.ReadAll(io.LimitReader(file, longest))
	return parse(string(text)), err
}

// contents is a pause file, less what is derived from the rest.
type contents struct{ copied, own Rules }

func contentsOf(rules Rules) (c contents) {
	section := endDerived
	for _, r := range rules {
		switch {
		case r == beginCopied || r == beginDerived || r == endDerived:
			section = r
		case section == beginCopied:
			c.copied = append(c.copied, r)
		case section == endDerived:
			c.own = append(c.own, r)
		}
	}
	return c
}

func (c contents) inForce() Rules {
	return slices.DeleteFunc(slices.Concat(c.copied, c.own), func(r Rule) bool { return r.isComment() || !r.isUnderstood() })
}

func (c contents) file() (file Rules) {
	var derived Rules
	for _, r := range c.inForce() {
		derived = append(derived, r.forShims()...)
	}
	if len(c.copied) > 0 {
		file = append(Rules{beginCopied}, c.copied...)
	}
	if len(derived) > 0 {
		file = slices.Concat(file, Rules{beginDerived}, derived)
	}
	if len(file) > 0 {
		file = append(file, endDerived)
	}
	return append(file, c.own...)
}

// Store keeps the rules, in a file that other programs may change too. It is safe for concurrent use.
type Store struct {
	path string
	mu   sync.Mutex
	// memory stands in for the file when there is no path.
	memory Rules
}

// NewStore keeps the rules at a path, or in memory if that is empty.
func NewStore(path string) *Store { return &Store{path: path} }

// Apply makes a change, and returns the rules in force.
func (s *Store) Apply(change Change) (Rules, error) {
	return s.update(func(c *contents) error {
		own, err := change.apply(c.own)
		if err == nil {
			c.own = own
		}
		return err
	})
}

// Copy makes the store hold the rules of a watched file beside its own, and returns the rules in force.
func (s *Store) Copy(watched Rules) (Rules, error) {
	return s.update(func(c *contents) error {
		c.copied = contentsOf(watched).inForce()
		return nil
	})
}

// update writes only what has changed. When that fails, it still returns the rules that should be in force.
func (s *Store) update(edit func(*contents) error) (Rules, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, changed, err := s.edited(edit)
	if err != nil || !changed {
		return next.inForce(), err
	}
	if s.path == "" {
		s.memory = next.file()
		return next.inForce(), nil
	}
	unlock, err := Lock(s.path)
	if err != nil {
		return next.inForce(), err
	}
	defer unlock()
	if next, _, err = s.edited(edit); err == nil {
		err = replace(s.path, lines(next.file()))
	}
	return next.inForce(), err
}

func (s *Store) edited(edit func(*contents) error) (c contents, changed bool, err error) {
	file := s.memory
	if s.path != "" {
		file, err = Read(s.path)
	}
	c = contentsOf(file)
	err = errors.Join(err, edit(&c))
	return c, !slices.Equal(file, c.file()), err
}

// Lock keeps other programs from changing the pause file, and from starting to listen on a socket beside it.
func Lock(path string) (unlock func(), err error) {
	file, err := os.OpenFile(path+".lock", os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	// Root must not leave a file that the folder's owner cannot open.
	var folder unix.Stat_t
	if unix.Stat(filepath.Dir(path), &folder) == nil {
		_ = file.Chown(int(folder.Uid), -1)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

// replace never lets a shim see half a file.
func replace(path, text string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".paused-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
