package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
)

// upload streams a caller's reader as the body of each attempt at one request.
// Only content that can seek is sent a second time.
type upload struct {
	content     io.Reader
	seeker      io.Seeker // nil if content cannot seek
	start, size int64     // size is zero when unknown
	failure     error     // of the latest attempt
}

func newUpload(content io.Reader) *upload {
	u := &upload{content: content}
	seeker, ok := content.(io.Seeker)
	if !ok {
		return u
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil { // a file that is a pipe has the method, and refuses
		return u
	}
	u.seeker = seeker
	u.start = start
	if end, err := seeker.Seek(0, io.SeekEnd); err == nil {
		u.size = max(end-start, 0)
	}
	return u
}

// send makes one attempt: it gives req the content from its start, has do send that, and returns what to
// make of the result. It does not wait for content that cannot seek, whose read may never return.
func (u *upload) send(req *http.Request, progress *Progress, do func(*http.Request) error) error {
	if u.seeker != nil {
		if _, err := u.seeker.Seek(u.start, io.SeekStart); err != nil {
			return finalError{fmt.Errorf("rewind the content: %w", err)}
		}
	} else if u.failure != nil {
		return u.failure
	}
	// Without a pipe the transport would wait out a blocked read, and go on reading after it has answered.
	body, fill := io.Pipe()
	release := context.AfterFunc(req.Context(), func() { fill.CloseWithError(req.Context().Err()) })
	broken := make(chan error, 1) // has the content's own error, before the transport sees it
	var copying sync.WaitGroup
	copying.Go(func() {
		err := u.copyTo(fill)
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			broken <- err
		}
		fill.CloseWithError(err)
	})
	req.Body = progress.count(body, u.size)
	req.ContentLength = u.size
	req.GetBody = nil
	req.Header.Set("Content-Type", "application/octet-stream")
	u.failure = do(req)

	release()
	_ = body.Close()
	if u.seeker != nil {
		copying.Wait()
	}
	switch {
	case u.failure == nil:
	case len(broken) > 0:
		u.failure = finalError{fmt.Errorf("read the content: %w", <-broken)}
	case u.seeker == nil:
		u.failure = finalError{u.failure}
	}
	return u.failure
}

func (u *upload) copyTo(w io.Writer) error {
	if u.size == 0 {
		_, err := io.Copy(w, u.content)
		return err
	}
	n, err := io.CopyN(w, u.content, u.size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("it ended after %d of its %d bytes", n, u.size)
	}
	return err
}
