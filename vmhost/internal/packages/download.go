package packages

import (
	"context"
	"io"
	"os"
)

// A download is an entry of the store, or a draft that is on its way to being one. It stops when the last
// who wants it lets go.
type download struct {
	store  *store
	key    string
	file   *os.File
	cached bool // it was an entry from the start
	cancel context.CancelFunc

	// Guarded by the store's mu.
	holders int
	state   progress
}

type progress struct {
	// size is what the upstream announced, or zero.
	size, written int64
	// Only when done, with no err, has the content been checked.
	done bool
	err  error
	// changed is closed when there is news.
	changed chan struct{}
}

func (d *download) progress() progress {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	return d.state
}

func (d *download) update(change func(*progress)) {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	change(&d.state)
	close(d.state.changed)
	d.state.changed = make(chan struct{})
}

func (d *download) Write(data []byte) (int, error) {
	n, err := d.file.Write(data)
	d.update(func(p *progress) { p.written += int64(n) })
	return n, err
}

func (d *download) release() {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.holders--
	if d.holders == 0 {
		d.cleanUp()
	}
}

// cleanUp lets nobody else join, and closes the file once neither its writer nor a holder needs it.
func (d *download) cleanUp() {
	d.cancel()
	if d.store.downloads[d.key] == d {
		delete(d.store.downloads, d.key)
	}
	if d.state.done && d.holders == 0 {
		d.file.Close()
	}
}

// wait returns once the download has ended, and releases it unless it is whole.
func (d *download) wait(ctx context.Context) error {
	for {
		p := d.progress()
		if p.done {
			if p.err != nil {
				d.release()
			}
			return p.err
		}
		select {
		case <-p.changed:
		case <-ctx.Done():
			d.release()
			return errGuestLeft
		}
	}
}

// content reads a download that is whole.
func (d *download) content() *io.SectionReader {
	return io.NewSectionReader(d.file, 0, d.progress().written)
}
