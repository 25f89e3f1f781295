//go:build linux

package sparse

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t rapid.TB, path string, size int64) *os.File {
	file, err := os.Create(path)
	must(t, err)
	must(t, file.Truncate(size))
	return file
}

// randomFile returns a file of holes and unaligned runs, some of written zeros, and its content.
func randomFile(t *rapid.T, path string, size int) (*os.File, []byte) {
	file, content := create(t, path, int64(size)), make([]byte, size)
	t.Cleanup(func() { file.Close() })
	for range rapid.IntRange(0, 6).Draw(t, "runs") {
		start := rapid.IntRange(0, size).Draw(t, "start")
		run := content[start:rapid.IntRange(start, size).Draw(t, "end")]
		copy(run, bytes.Repeat([]byte{rapid.ByteRange(0, 3).Draw(t, "fill")}, len(run)))
		_, err := file.WriteAt(run, int64(start))
		must(t, err)
	}
	return file, content
}

var sizes = rapid.OneOf(rapid.IntRange(0, 20*PageSize), rapid.IntRange(readSize-1, 2*readSize+1))

func TestWalkTurnsAnotherFileIntoThisOne(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		size := sizes.Draw(t, "size")
		file, want := randomFile(t, filepath.Join(dir, "file"), size)
		other, got := randomFile(t, filepath.Join(dir, "other"), size)
		var end int64
		must(t, Walk(file, func(offset int64, data []byte) error {
			if offset < end || offset%PageSize != 0 {
				t.Fatalf("a run starts at %d, after one that ended at %d", offset, end)
			}
			end = offset + int64(copy(got[offset:], data))
			return nil
		}, other))
		if !bytes.Equal(got, want) {
			t.Fatal("the runs miss a place where the files differ")
		}
	})
}

func TestCopyIsEqual(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		from, want := randomFile(t, filepath.Join(dir, "from"), sizes.Draw(t, "size"))
		to := create(t, filepath.Join(dir, "to"), 0)
		defer to.Close()
		must(t, Copy(to, from.Name()))
		got, err := os.ReadFile(to.Name())
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Fatal("the copy differs")
		}
	})
}

func TestCopyLeavesHolesForHolesAndZeros(t *testing.T) {
	const size = 10 << 30
	from, to := create(t, filepath.Join(t.TempDir(), "from"), size), create(t, filepath.Join(t.TempDir(), "to"), 0)
	defer from.Close()
	defer to.Close()
	_, err := from.WriteAt(append(make([]byte, 4<<20), 1), size/2)
	must(t, err)
	must(t, Copy(to, from.Name()))
	info, err := to.Stat()
	must(t, err)
	if used := info.Sys().(*syscall.Stat_t).Blocks * 512; info.Size() != size || used == 0 || used > 1<<20 {
		t.Errorf("the copy has %d bytes and takes up %d", info.Size(), used)
	}
}

func TestFailuresAreReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte("data"), 0o600))
	readOnly, err := os.Open(path)
	must(t, err)
	defer readOnly.Close()
	if err := Walk(readOnly, func(int64, []byte) error { return syscall.ENOSPC }); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Walk with a failing visitor: %v", err)
	}
	if err := Write(readOnly, 0, []byte("x")); !errors.Is(err, syscall.EBADF) {
		t.Errorf("Write to a read-only file: %v", err)
	}
}
