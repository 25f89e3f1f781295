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

	attempt *uploadAttempt // the latest
	failure error          // of that attempt
}

// uploadAttempt puts a pipe between the content and the transport, which would
// otherwise wait out a blocked read, and go on reading after it has answered.
type uploadAttempt struct {
	body    *io.PipeReader
	release func() bool
	copying sync.WaitGroup
	broken  chan error // has the content's own error, before the transport sees it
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

// begin gives req the content from its start. Unless it fails, end must follow.
func (u *upload) begin(req *http.Request, progress *Progress) error {
	if u.seeker != nil {
		if _, err := u.seeker.Seek(u.start, io.SeekStart); err != nil {
			return finalError{fmt.Errorf("rewind the content: %w", err)}
		}
	} else if u.attempt != nil {
		return u.failure
	}
	body, fill := io.Pipe()
	a := &uploadAttempt{body: body, broken: make(chan error, 1)}
	a.release = context.AfterFunc(req.Context(), func() { fill.CloseWithError(req.Context().Err()) })
	a.copying.Go(func() {
		err := u.copyTo(fill)
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			a.broken <- err
		}
		fill.CloseWithError(err)
	})
	u.attempt = a
	req.Body = progress.count(body, u.size)
	req.ContentLength = u.size
	req.GetBody = nil
	req.Header.Set("Content-Type", "application/octet-stream")
	return nil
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

// end stops the attempt that had this result, and returns what to make of it.
// It does not wait for content that cannot seek, whose read may never return.
func (u *upload) end(result error) error {
	a := u.attempt
	a.release()
	_ = a.body.Close()
	if u.seeker != nil {
		a.copying.Wait()
	}
	if result == nil {
		return nil
	}
	select {
	case err := <-a.broken:
		result = finalError{fmt.Errorf("read the content: %w", err)}
	default:
		if u.seeker == nil {
			result = finalError{result}
		}
	}
	u.failure = result
	return result
}
