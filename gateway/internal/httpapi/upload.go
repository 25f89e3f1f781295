package httpapi

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/protocol"
)

// upload streams a body of any size to the session's host.
func (r route) upload(c echo.Context, caller *backend.Caller) error {
	body := &uploadBody{from: c.Request().Body, control: http.NewResponseController(c.Response().Writer)}
	request := r.request(c)
	request.Upload, request.UploadLength = body, c.Request().ContentLength
	response, err := caller.Forward(c.Request().Context(), request)
	cutShort := body.stop()
	if err != nil && cutShort {
		return protocol.ErrInvalidRequest.Errorf(
			"the request's body did not arrive whole, and nothing of a cut file is kept")
	}
	if err != nil {
		return err
	}
	copyResponse(c.Response(), response)
	return nil
}

// uploadBody gives up on a caller who stalls, and can be taken back from a
// transport that is still reading it after the host has answered.
type uploadBody struct {
	from    io.Reader
	control *http.ResponseController

	mu  sync.Mutex
	end error // what every further Read returns
}

func (b *uploadBody) Read(p []byte) (int, error) {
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

// stop ends reading, and reports whether the caller's side had failed.
func (b *uploadBody) stop() (failed bool) {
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
