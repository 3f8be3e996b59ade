package buildx

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

func TestInstallingChangesNoLibraryAndIsReadableByAll(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	dir := filepath.Join(t.TempDir(), "a", "b")
	install := func(release string) (front os.FileInfo) {
		from := t.TempDir()
		for _, l := range libraries {
			if err := place(l.path(from, runtime.GOARCH), []byte(release+l.variant)); err != nil {
				t.Fatal(err)
			}
		}
		root, err := Install(t.Context(), from, dir)
		text, _ := os.ReadFile(Front(root))
		if front, _ = os.Stat(Front(root)); err != nil || string(text) != release {
			t.Fatalf("the current release is %q (%v)", text, err)
		}
		return front
	}
	first := install("one")
	if os.SameFile(first, install("two")) || !os.SameFile(first, install("one")) {
		t.Error("a release has taken another's file, or a rollback has replaced one")
	}
	files := 0
	err := filepath.WalkDir(filepath.Dir(dir), func(path string, entry fs.DirEntry, err error) error {
		if info, _ := os.Stat(path); info == nil || info.Mode().Perm() != 0o755 {
			t.Errorf("%s is %v", path, info)
		}
		if entry.Type().IsRegular() {
			files++
		}
		return err
	})
	if err != nil || files != 2*len(libraries) {
		t.Errorf("there are %d files (%v)", files, err)
	}
}
