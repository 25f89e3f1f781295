//go:build linux

package gvisor

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/ext4"
)

func newFile(t *testing.T) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestReadOnlyCopyIsTheSameInEveryRelease(t *testing.T) {
	const golden = "914ed8e7910094838adcff0588ac19bf3f06352e716a8815553dc2d367bf36fb"
	at := time.Unix(1_700_000_000, 42)
	sparse := &ext4.File{
		Mode: ext4.TypeRegular | 0o4755, UID: 70_000, GID: 1, Modified: at, Size: 1<<20 + 5,
		Runs:   []ext4.Run{{Block: 1, Count: 2}, {Block: 200, At: 2, Count: 1}},
		Source: strings.NewReader(strings.Repeat("content", ext4.BlockSize)),
	}
	many := &ext4.File{Mode: ext4.TypeDir | 0o700, Modified: at}
	for i := range 100 {
		many.Entries = append(many.Entries, ext4.Entry{Name: fmt.Sprintf("%060d", i), File: sparse})
	}
	root := &ext4.File{Mode: ext4.TypeDir | 0o755, UID: 1000, Modified: at, Entries: []ext4.Entry{
		{Name: "device", File: &ext4.File{Mode: ext4.TypeChar | 0o600, Modified: at, Major: 1, Minor: 300}},
		{Name: "empty", File: &ext4.File{Mode: ext4.TypeRegular | 0o644, Modified: at}},
		{Name: "fifo", File: &ext4.File{Mode: ext4.TypeFIFO | 0o600, Modified: at}},
		{Name: "link", File: &ext4.File{Mode: ext4.TypeSymlink | 0o777, Modified: at, Target: "sparse"}},
		{Name: "many", File: many},
		{Name: "socket", File: &ext4.File{Mode: ext4.TypeSocket | 0o600, Modified: at}},
		{Name: "sparse", File: sparse},
	}}
	image, output := newFile(t), newFile(t)
	size, err := ext4.Write(image, root, ext4.Options{Size: 16 << 20, MaxSize: 16 << 20})
	if err := errors.Join(err, image.Truncate(size), toEROFS(output, image)); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(output.Name())
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(written)); got != golden {
		t.Errorf("the copy has the sum %s. Stored sandboxes refer to places in such copies: if the change is meant, "+
			"raise layout in runtime/gvisor, which is part of the platform's version, and then this sum", got)
	}
}

// checkpointOf returns that of a tmpfs with one file, given as its size and its ranges in pages. Pages 1 and 3 of the
// tmpfs's memory are saved.
func checkpointOf(t *testing.T, pages ...uint64) tmpfsCheckpoint {
	var content []byte
	for _, page := range pages {
		content = binary.LittleEndian.AppendUint64(content, page*ext4.BlockSize)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	folderErr := w.WriteHeader(&tar.Header{Name: "./", Typeflag: tar.TypeDir})
	fileErr := w.WriteHeader(&tar.Header{Name: "./file", Size: int64(len(content))})
	_, err := w.Write(content)
	if err := errors.Join(folderErr, fileErr, err, w.Close()); err != nil {
		t.Fatal(err)
	}
	metadata := []byte{1 << 3, 1}
	for page := range uint64(4) {
		r := binary.AppendUvarint([]byte{1 << 3}, page*ext4.BlockSize)
		r = binary.AppendUvarint(append(r, 2<<3), (page+1)*ext4.BlockSize)
		r = append(r, 5<<3, byte(page%2))
		metadata = slices.Concat(metadata, []byte{3<<3 | 2, byte(len(r))}, r)
	}
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(metadata)))
	return tmpfsCheckpoint{tar: &archive, metadata: bytes.NewReader(append(length, metadata...))}
}

func TestPagesThatWereNotSavedAreHoles(t *testing.T) {
	root, err := checkpointOf(t, 100, 10, 14, 0).read(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	want := []ext4.Run{{Block: 11, At: 0, Count: 1}, {Block: 13, At: 1, Count: 1}}
	if got := root.Entries[0].File.Runs; !slices.Equal(got, want) {
		t.Errorf("the runs are %v", got)
	}
}

func TestImpossibleCheckpointsAreRefused(t *testing.T) {
	for name, pages := range map[string][]uint64{
		"half a range":              {100, 10},
		"ranges out of order":       {100, 10, 11, 1, 5, 6, 3},
		"more data than the volume": {100, 0, 4, 0, 4, 8, 0},
	} {
		if _, err := checkpointOf(t, pages...).read(3 * ext4.BlockSize); !errors.Is(err, errCheckpointFormat) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
