package cli

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

// progressEvery is also how long a transfer must take to be shown at all.
const progressEvery = time.Second

// progress counts the bytes of one transfer. A total below one is unknown.
type progress struct{ done, total atomic.Int64 }

// count returns r, counted. It can seek if r can, so that an upload can be retried.
func (p *progress) count(r io.Reader) io.ReadSeeker { return countedReader{r, p} }

type countedReader struct {
	from     io.Reader
	progress *progress
}

func (r countedReader) Read(data []byte) (int, error) {
	n, err := r.from.Read(data)
	r.progress.done.Add(int64(n))
	return n, err
}

func (r countedReader) Seek(offset int64, whence int) (int64, error) {
	seeker, ok := r.from.(io.Seeker)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	r.progress.done.Store(0)
	return seeker.Seek(offset, whence)
}

// show keeps one line of a terminal up to date until hide, which erases it.
func (p *progress) show(terminal io.Writer) (hide func()) {
	hidden := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		began, width := time.Now(), 0
		for ticks := time.Tick(progressEvery); ; {
			select {
			case <-ticks:
				line := describeProgress(p.done.Load(), p.total.Load(), time.Since(began))
				width = max(width, len(line))
				fmt.Fprintf(terminal, "\r%-*s", width, line)
			case <-hidden:
				if width > 0 {
					fmt.Fprintf(terminal, "\r%*s\r", width, "")
				}
				return
			}
		}
	})
	return func() {
		close(hidden)
		wg.Wait()
	}
}

func describeProgress(done, total int64, elapsed time.Duration) string {
	line := humanize.IBytes(uint64(done))
	if total > 0 {
		line += fmt.Sprintf(" of %s (%d%%)", humanize.IBytes(uint64(total)), done*100/total)
	}
	return line + ", " + humanize.IBytes(uint64(float64(done)/elapsed.Seconds())) + "/s"
}
