package sshserver

import (
	"errors"
	"fmt"
	"io"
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

// download is a file that is open for reading.
type download struct {
	files   *files
	path    string
	release func()

	mu     sync.Mutex
	blocks []block // the latest last
	failed error   // so that the reads under way do not each try, and say so
}

type block struct {
	offset int64
	data   []byte // shorter than blockBytes only at the end of the file
}

// Fileread implements [sftp.FileReader]. It fetches the first block, so that opening is what fails.
func (f *files) Fileread(r *sftp.Request) (io.ReaderAt, error) {
	release, err := f.takeHandle()
	if err != nil {
		return nil, f.status(err)
	}
	d := &download{files: f, path: r.Filepath, release: release}
	if _, err := d.blockAt(0); err != nil {
		release()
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
	if d.failed != nil {
		return nil, d.failed
	}
	data, err := d.files.fetch(d.path, offset, blockBytes)
	if err != nil {
		d.failed = d.files.status(err)
		return nil, d.failed
	}
	d.blocks = append(d.blocks[max(0, len(d.blocks)+1-keptBlocks):], block{offset, data})
	return data, nil
}

func (d *download) Close() error {
	d.release()
	return nil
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
