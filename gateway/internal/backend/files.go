package backend

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

func fileRequest(op *protocol.Operation, session, path string) Request {
	return Request{Op: op, IDs: []string{session}, Query: url.Values{"path": {path}}}
}

// ReadFile returns a file from offset on, and the size of all of it. A negative offset counts from the end.
// The caller closes the stream, and need not read it to its end.
func (c *Caller) ReadFile(ctx context.Context, session, path string, offset int64) (io.ReadCloser, int64, error) {
	r := fileRequest(protocol.OpDownloadFile, session, path)
	if offset > 0 {
		r.Header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", offset)}}
	} else if offset < 0 {
		r.Header = http.Header{"Range": {fmt.Sprintf("bytes=%d", offset)}}
	}
	response, err := c.open(ctx, r)
	if err != nil {
		return nil, 0, err
	}
	_, whole, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	size, err := strconv.ParseInt(whole, 10, 64)
	if err != nil { // the answer is not a part
		size = response.ContentLength
	}
	return response.Body, size, nil
}

// WriteFile replaces a file, whole or not at all, and makes its folders. A mode of zero is the default.
func (c *Caller) WriteFile(
	ctx context.Context, session, path string, content []byte, mode fs.FileMode,
) (*protocol.FileInfo, error) {
	r := fileRequest(protocol.OpUploadFile, session, path)
	r.Body = content
	if mode != 0 {
		r.Query.Set("mode", fmt.Sprintf("%03o", uint32(mode.Perm())))
	}
	return fetch[protocol.FileInfo](ctx, c, r, nil)
}

// ListFolder returns the first page of what is in a folder.
func (c *Caller) ListFolder(ctx context.Context, session, path string) (*protocol.FileList, error) {
	return fetch[protocol.FileList](ctx, c, fileRequest(protocol.OpListFolder, session, path), nil)
}
