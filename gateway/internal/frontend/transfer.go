package frontend

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/labstack/echo/v4"
)

// stallTimeout ends an upload or a download in which no byte moves.
const stallTimeout = time.Minute

// Upload is a request's body of any size. It gives up on a caller who stalls, and can be taken back from a
// transport that is still reading it after the host has answered.
type Upload struct {
	from    io.Reader
	control *http.ResponseController

	mu  sync.Mutex
	end error // what every further Read returns
}

func NewUpload(c echo.Context) *Upload {
	return &Upload{from: c.Request().Body, control: http.NewResponseController(c.Response().Writer)}
}

func (b *Upload) Read(p []byte) (int, error) {
	b.mu.Lock()
	if end := b.end; end != nil {
		b.mu.Unlock()
		return 0, end
	}
	_ = b.control.SetReadDeadline(time.Now().Add(stallTimeout)) // our server supports it
	b.mu.Unlock()
	n, err := b.from.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.end == nil {
		b.end = err
		if err == io.EOF {
			_ = b.control.SetReadDeadline(time.Time{})
		}
	}
	return n, err
}

// Stop ends reading, and reports whether the caller's side had failed.
func (b *Upload) Stop() (failed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A body that arrived whole stays so. The transport may yet read once more to
	// see that, and on an error would hang up on an answer that is still streaming.
	if errors.Is(b.end, io.EOF) {
		return false
	}
	failed = b.end != nil
	b.end = io.ErrClosedPipe
	return failed
}

// deadlineWriter gives up on a caller who stalls.
type deadlineWriter struct {
	response *echo.Response
	flushes  bool
}

// NewDownload returns a writer for an answer of any size. If it flushes, each write is sent at once.
func NewDownload(response *echo.Response, flushes bool) io.Writer {
	return deadlineWriter{response, flushes}
}

// BreakOff ends an answer that has begun, so that the caller cannot take it for whole. It does not return.
func BreakOff(response *echo.Response) {
	_, _ = deadlineWriter{response, true}.Write(nil) // sends what has been written, if the caller is still there
	panic(http.ErrAbortHandler)
}

func (w deadlineWriter) Write(data []byte) (int, error) {
	control := http.NewResponseController(w.response.Writer)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for part := range slices.Chunk(data, 32<<10) {
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout)) // our server supports it
		if _, err := w.response.Write(part); err != nil {
			return 0, err
		}
	}
	if !w.flushes {
		return len(data), nil
	}
	_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return len(data), control.Flush()
}
