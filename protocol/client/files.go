package client

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// FileOption changes one call on files. A call ignores those that mean nothing to it.
type FileOption func(*request)

// AsUser acts with the permissions of this user of the guest.
func AsUser(name string) FileOption {
	return func(r *request) {
		if name != "" {
			r.query.Set("user", name)
		}
	}
}

// WithMode gives the permissions for [Client.WriteFile] or [Client.MakeFolder].
func WithMode(mode fs.FileMode) FileOption {
	return func(r *request) { r.query.Set("mode", fmt.Sprintf("%03o", uint32(mode.Perm()))) }
}

// Recursive lets [Client.RemoveFile] remove a folder with all that is in it.
func Recursive() FileOption {
	return func(r *request) { r.query.Set("recursive", "true") }
}

// WithRange has [Client.ReadFile] read up to length bytes from offset. A length
// of zero reads to the end, and a negative offset reads that many last bytes.
func WithRange(offset, length int64) FileOption {
	return func(r *request) {
		switch {
		case offset < 0:
			r.header.Set("Range", fmt.Sprintf("bytes=%d", offset))
		case length > 0:
			r.header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
		case offset > 0:
			r.header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		}
	}
}

// fileRequest is a call of the route below files, or of files itself if that is empty.
func fileRequest(method, sessionID, route, path string, options []FileOption) request {
	r := request{method: method, path: []string{sessionID, "files"}, query: url.Values{"path": {path}}, header: http.Header{}}
	if route != "" {
		r.path = append(r.path, route)
	}
	for _, option := range options {
		option(&r)
	}
	return r
}

// WriteFile replaces a file with content, whole or not at all, and makes its
// folders. A relative path starts at /workspace, here and in every call on
// files. It is tried again only if content can seek; if it cannot, a failed call
// may leave one last Read in progress.
func (c *Client) WriteFile(ctx context.Context, sessionID, path string, content io.Reader, options ...FileOption) (*protocol.FileInfo, error) {
	r := fileRequest(http.MethodPut, sessionID, "", path, options)
	r.upload = newUpload(content)
	return fetch[protocol.FileInfo](ctx, c, r)
}

// File is a download. If it is cut short, Read fails.
type File struct {
	io.ReadCloser
	// Length counts the bytes to read and Size those of the whole file. Either is -1 if unknown.
	Length, Size int64
	// Mode has the permissions only.
	Mode fs.FileMode
}

// ReadFile downloads a file; the caller closes it.
func (c *Client) ReadFile(ctx context.Context, sessionID, path string, options ...FileOption) (file *File, err error) {
	r := fileRequest(http.MethodGet, sessionID, "", path, options)
	err = c.exchange(ctx, r, func(resp *http.Response) (err error) {
		if file, err = describeDownload(resp, r.header.Get("Range") != ""); err != nil {
			_ = resp.Body.Close()
			return finalError{fmt.Errorf("%s does not answer like a Berth gateway: %w", c.url, err)}
		}
		return nil
	})
	return file, err
}

func describeDownload(resp *http.Response, ranged bool) (*File, error) {
	mode, err := strconv.ParseUint(resp.Header.Get(protocol.FileModeHeader), 8, 32)
	if err != nil {
		return nil, fmt.Errorf("%s is missing or not octal", protocol.FileModeHeader)
	}
	file := &File{ReadCloser: resp.Body, Length: resp.ContentLength, Size: resp.ContentLength, Mode: fs.FileMode(mode).Perm()}
	if resp.StatusCode == http.StatusPartialContent {
		_, size, _ := strings.Cut(resp.Header.Get("Content-Range"), "/")
		if file.Size, err = strconv.ParseInt(size, 10, 64); err != nil {
			file.Size = -1
		}
	} else if ranged && resp.ContentLength != 0 {
		return nil, fmt.Errorf("a range was answered with status %d", resp.StatusCode)
	}
	return file, nil
}

// StatFile describes a path. It does not follow a final symbolic link.
func (c *Client) StatFile(ctx context.Context, sessionID, path string, options ...FileOption) (*protocol.FileInfo, error) {
	return fetch[protocol.FileInfo](ctx, c, fileRequest(http.MethodGet, sessionID, "stat", path, options))
}

// Files yields what is in a folder, in order of name. An error is the last thing yielded.
func (c *Client) Files(ctx context.Context, sessionID, path string, options ...FileOption) iter.Seq2[*protocol.FileInfo, error] {
	return func(yield func(*protocol.FileInfo, error) bool) {
		r := fileRequest(http.MethodGet, sessionID, "list", path, options)
		for {
			page, err := fetch[protocol.FileList](ctx, c, r)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Files {
				if !yield(&page.Files[i], nil) {
					return
				}
			}
			if page.NextCursor == "" {
				return
			}
			r.query.Set("cursor", page.NextCursor)
		}
	}
}

// MakeFolder makes a folder and its parents. One that exists is no error.
func (c *Client) MakeFolder(ctx context.Context, sessionID, path string, options ...FileOption) (*protocol.FileInfo, error) {
	return fetch[protocol.FileInfo](ctx, c, fileRequest(http.MethodPost, sessionID, "mkdir", path, options))
}

// MoveFile renames a file or a folder, replacing a file at to. It is never
// retried, because a second try would not find what the first had moved.
func (c *Client) MoveFile(ctx context.Context, sessionID, path, to string, options ...FileOption) (*protocol.FileInfo, error) {
	r := fileRequest(http.MethodPost, sessionID, "move", path, options)
	r.query.Set("to", to)
	r.once = true
	return fetch[protocol.FileInfo](ctx, c, r)
}

// RemoveFile removes a file, a link or an empty folder. Like a move, it is never retried.
func (c *Client) RemoveFile(ctx context.Context, sessionID, path string, options ...FileOption) error {
	r := fileRequest(http.MethodDelete, sessionID, "", path, options)
	r.once = true
	return c.send(ctx, r)
}

// ReadArchive returns a tar of what is in a folder; the caller closes it. The
// guest chooses its entries: package archive unpacks them safely.
func (c *Client) ReadArchive(ctx context.Context, sessionID, path string, options ...FileOption) (io.ReadCloser, error) {
	return c.stream(ctx, fileRequest(http.MethodGet, sessionID, "archive", path, options))
}

// WriteArchive unpacks a tar, gzipped or not, into a folder, which it makes if
// need be. It reads and retries as [Client.WriteFile] does.
func (c *Client) WriteArchive(ctx context.Context, sessionID, path string, tar io.Reader, options ...FileOption) error {
	r := fileRequest(http.MethodPut, sessionID, "archive", path, options)
	r.upload = newUpload(tar)
	return c.send(ctx, r)
}
