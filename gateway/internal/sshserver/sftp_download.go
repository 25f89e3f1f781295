package sshserver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/pkg/sftp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	// blockBytes is what one request fetches. No request lasts while a client dawdles, so none holds up a pause.
	blockBytes = 4 << 20
	// keptBlocks covers the reads that a client has under way, which come a little out of order.
	keptBlocks = 2
)

var errCut = protocol.ErrInterrupted.Errorf("the download was cut short")

func errChanged(name string) error {
	return protocol.ErrConflict.Errorf("%q was changed in the session while it was open; try again", name)
}

func sameVersion(a, b *protocol.FileInfo) bool {
	return a.Size == b.Size && a.ModifiedAt.Equal(b.ModifiedAt)
}

// download is a file that is open for reading. Each block is fetched by the file's path,
// so once the file has changed, those that came before must be found in it still.
type download struct {
	*handle

	mu         sync.Mutex
	blocks     []block            // the latest last
	end        int64              // where the file was first seen to end; what it gains later is left out
	version    *protocol.FileInfo // as last seen
	sums       map[int64][sha256.Size]byte
	unverified bool  // the file has changed since some of sums were taken
	failed     error // so that the reads under way do not each try, and say so
}

type block struct {
	offset int64
	data   []byte // shorter than blockBytes only at the end of the file
}

// Fileread implements [sftp.FileReader]. It fetches the first block, so that opening is what fails.
func (f *files) Fileread(r *sftp.Request) (io.ReaderAt, error) {
	h, err := f.openHandle(r)
	if err != nil {
		return nil, f.status(err)
	}
	d := &download{handle: h, end: math.MaxInt64, sums: map[int64][sha256.Size]byte{}}
	d.version, _ = f.stat(h.path()) // the fetch says better what is wrong
	if _, err := d.blockAt(0); err != nil {
		_ = h.Close()
		return nil, err
	}
	return d, nil
}

func (d *download) ReadAt(into []byte, offset int64) (n int, err error) {
	for n < len(into) {
		at := offset + int64(n)
		if at < 0 {
			return n, io.EOF
		}
		data, err := d.blockAt(at - at%blockBytes)
		if err != nil {
			return n, err
		}
		if at%blockBytes >= int64(len(data)) {
			return n, io.EOF
		}
		n += copy(into[n:], data[at%blockBytes:])
	}
	return n, nil
}

func (d *download) blockAt(offset int64) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.IndexFunc(d.blocks, func(b block) bool { return b.offset == offset }); i >= 0 {
		return d.blocks[i].data, nil
	}
	if d.failed != nil || offset >= d.end {
		return nil, d.failed
	}
	data, err := d.fetchBlock(offset)
	if err == nil && len(d.sums) > 1 {
		err = d.checkVersion(len(data) < blockBytes)
	}
	if err != nil {
		d.failed = d.files.status(err)
		return nil, d.failed
	}
	d.blocks = append(d.blocks[max(0, len(d.blocks)+1-keptBlocks):], block{offset, data})
	return data, nil
}

// fetchBlock fails if the block is not what it was the last time.
func (d *download) fetchBlock(offset int64) ([]byte, error) {
	data, err := d.files.fetch(d.path(), offset, min(blockBytes, d.end-offset))
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(data)
	if before, seen := d.sums[offset]; seen && before != sum {
		return nil, errChanged(d.path())
	}
	d.sums[offset] = sum
	if len(data) < blockBytes {
		d.end = offset + int64(len(data))
	}
	return data, nil
}

// checkVersion leaves a file that has grown until its end, so that a busy log is read only twice.
func (d *download) checkVersion(atEnd bool) error {
	now, err := d.files.stat(d.path())
	if err != nil {
		return err
	}
	grown := d.version != nil && now.Size > d.version.Size
	changed := d.version == nil || !sameVersion(now, d.version)
	d.version = now
	d.unverified = d.unverified || changed
	if atEnd || changed && !grown {
		return d.verify()
	}
	return nil
}

func (d *download) verify() error {
	if !d.unverified {
		return nil
	}
	d.unverified = false
	for offset, sum := range d.sums {
		if offset >= d.end && sum != sha256.Sum256(nil) {
			return errChanged(d.path())
		}
		if offset >= d.end {
			continue
		}
		if _, err := d.fetchBlock(offset); err != nil {
			return err
		}
	}
	return nil
}

// TransferError says that the client has gone without closing the file.
func (d *download) TransferError(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed = err
}

// Close tells a client that stopped short of the end whether what it has is of one version.
func (d *download) Close() error {
	defer d.handle.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed != nil {
		return d.failed
	}
	return d.files.status(d.verify())
}

// fetch returns length bytes of a file, or fewer if it ends before.
func (f *files) fetch(name string, offset, length int64) (data []byte, err error) {
	err = f.transfer(name, func() error {
		data = nil
		file, err := f.Client.ReadFile(f.ctx, f.Session, name, f.as(), client.WithRange(offset, length))
		if errors.Is(err, protocol.ErrInvalidRange) {
			return nil
		}
		if err != nil {
			return err
		}
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, length))
		if err != nil {
			return fmt.Errorf("read %q: %w: %w", name, errCut, err)
		}
		return nil
	})
	return data, err
}
