package buildx

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Current is the link, in a folder of installed shims, to the version that new jobs get.
const Current = "current"

// Install copies this machine's shims, which it finds as Find does, to dir/VERSION, and points dir/current there. It
// returns the root dir/current, as an absolute path. Every user can read what it makes.
//
// VERSION is a hash of the libraries. No library is ever changed or removed, so a running job keeps its own set,
// including the shim that it has yet to load.
func Install(ctx context.Context, given, dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if !preloadable(dir) {
		return "", fmt.Errorf("LD_PRELOAD cannot name a file in %q; choose a folder with no space, colon or dollar sign", dir)
	}
	from, err := locate(ctx, given)
	if err != nil {
		return "", err
	}
	files, hash := make([][]byte, len(libraries)), sha256.New()
	for i, l := range libraries {
		if files[i], err = os.ReadFile(l.path(from, runtime.GOARCH)); err != nil {
			return "", err
		}
		hash.Write(files[i])
	}
	version := fmt.Sprintf("%.8x", hash.Sum(nil))
	for i, l := range libraries {
		if err := place(l.path(filepath.Join(dir, version), runtime.GOARCH), files[i]); err != nil {
			return "", err
		}
	}
	if err := checkExecutable(dir); err != nil {
		return "", err
	}
	root := filepath.Join(dir, Current)
	if target, _ := os.Readlink(root); target == version {
		return root, nil
	}
	// The link is relative, since containers mount the folder at other paths.
	link := filepath.Join(dir, ".link-"+rand.Text())
	if err := os.Symlink(version, link); err != nil {
		return "", err
	}
	defer os.Remove(link)
	return root, os.Rename(link, root)
}

// place makes a library appear whole, unless it is there.
func place(path string, library []byte) error {
	if info, err := os.Stat(path); err == nil && info.Size() == int64(len(library)) {
		return nil
	}
	if err := MakePublicFolder(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".install-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(library)
	if err = errors.Join(err, file.Chmod(0o755), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// MakePublicFolder is os.MkdirAll for folders that every user must be able to read, whatever the umask.
func MakePublicFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakePublicFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}
