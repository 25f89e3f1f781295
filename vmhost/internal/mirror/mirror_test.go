//go:build linux

package mirror

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheCopyFollowsEveryKindOfChange(t *testing.T) {
	const size = 16<<20 + 4096
	original, copied := filepath.Join(t.TempDir(), "original"), filepath.Join(t.TempDir(), "copy")
	file, err := os.Create(original)
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(size))
	write := func(offset int64, data []byte) func() error {
		return func() error {
			_, err := file.WriteAt(data, offset)
			return err
		}
	}
	random := func(length int) []byte {
		data := make([]byte, length)
		rand.Read(data)
		return data
	}
	m := New(original, copied)
	for step, change := range []func() error{
		write(1<<20, random(1<<20)),
		write(1<<20+77, []byte("one place")),
		write(size-10, random(10)),
		write(1<<20, make([]byte, 200<<10)),
		func() error {
			return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4<<20)
		},
	} {
		must(t, change())
		must(t, m.Update(t.Context()))
		want, err := os.ReadFile(original)
		must(t, err)
		got, err := os.ReadFile(copied)
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Fatalf("after step %d the copy differs", step)
		}
	}
	if held := sparse.Allocated(copied); held > blockSize {
		t.Errorf("the copy of a file that is nearly all holes takes %d bytes", held)
	}
}

func TestWhatHasNotChangedIsNotWrittenAgain(t *testing.T) {
	original, copied := filepath.Join(t.TempDir(), "original"), filepath.Join(t.TempDir(), "copy")
	must(t, os.WriteFile(original, bytes.Repeat([]byte("data"), blockSize), 0o600))
	m := New(original, copied)
	must(t, m.Update(t.Context()))
	must(t, os.Truncate(copied, 0))
	must(t, m.Update(t.Context()))
	if written := sparse.Allocated(copied); written > 0 {
		t.Errorf("%d bytes were written again", written)
	}
}
