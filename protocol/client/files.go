package client

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/berth-sh/berth/protocol"
)

// FileOption changes one call on files. A call ignores those that mean nothing to it.
type FileOption func(*request)

// AsUser acts with the permissions of this user of the guest.
func AsUser(name string) FileOption {
	return func(r *request) { setQuery(*r, "user", name) }
}

// WithMode gives the permissions for [Client.WriteFile] or [Client.MakeFolder], with any setuid, setgid or
// sticky bit. [protocol.FileInfo.FileMode] has those of another file.
func WithMode(mode fs.FileMode) FileOption {
	return func(r *request) { r.query.Set("mode", fmt.Sprintf("%03o", protocol.ModeBits(mode))) }
}

// Recursive lets [Client.RemoveFile] remove, and [Client.Files] list, a folder with all that is in it.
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

// Progress counts the bytes of one transfer, and may be read meanwhile. A Total below one is unknown.
type Progress struct{ Done, Total atomic.Int64 }

// WithProgress counts in p the bytes of a file or an archive, either way.
func WithProgress(p *Progress) FileOption {
	return func(r *request) { r.progress = p }
}

// count starts p afresh, and returns content with its reads counted.
func (p *Progress) count(content io.ReadCloser, total int64) io.ReadCloser {
	p.Done.Store(0)
	p.Total.Store(total)
	return observedReader{content, func(n int) { p.Done.Add(int64(n)) }}
}

// observedReader calls onRead with the size of each read.
type observedReader struct {
	io.ReadCloser
	onRead func(n int)
}

func (r observedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.onRead(n)
	return n, err
}

func fileRequest(op *protocol.Operation, id, path string, options []FileOption) request {
	r := newRequest(op, id)
	r.query.Set("path", path)
	for _, option := range options {
		option(&r)
	}
	return r
}

// WriteFile replaces a file with content, whole or not at all, and makes its
// folders. A relative path starts at /workspace and ~ is the user's home, here and in every call on
// files. It is tried again only if content can seek; if it cannot, a failed call
// may leave one last Read in progress.
func (c *Client) WriteFile(
	ctx context.Context, id, path string, content io.Reader, o ...FileOption,
) (*protocol.FileInfo, error) {
	r := fileRequest(protocol.OpUploadFile, id, path, o)
	r.upload = newUpload(content)
	return fetch[protocol.FileInfo](ctx, c, r)
}

// File is a download. If it is cut short, Read fails.
type File struct {
	io.ReadCloser
	// Length counts the bytes to read and Size those of the whole file. Either is -1 if unknown.
	Length, Size int64
	// Mode has the permissions, and no other bits but for [Client.ReadPath].
	Mode fs.FileMode
	// Version is that of the whole file, if [WithVersion] asked for it.
	Version string
}

// ReadFile downloads a file; the caller closes it.
func (c *Client) ReadFile(ctx context.Context, id, path string, o ...FileOption) (*File, error) {
	r := fileRequest(protocol.OpDownloadFile, id, path, o)
	resp, err := c.stream(ctx, r)
	if err != nil {
		return nil, err
	}
	resp.Body = r.progress.count(resp.Body, resp.ContentLength)
	file, err := describeDownload(resp, r.header.Get("Range") != "")
	if err == nil && r.query.Has("version") {
		file.Version, err = versionIn(resp.Header)
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, c.notAGateway(err)
	}
	return file, nil
}

// versionIn also takes the weak ETag of a proxy that compresses.
func versionIn(header http.Header) (string, error) {
	version := strings.Trim(strings.TrimPrefix(header.Get("ETag"), "W/"), `"`)
	if !protocol.ValidFileVersion(version) {
		return "", fmt.Errorf("ETag is %.80q, not a file's version", version)
	}
	return version, nil
}

func describeDownload(resp *http.Response, ranged bool) (*File, error) {
	mode, err := strconv.ParseUint(resp.Header.Get(protocol.FileModeHeader), 8, 32)
	if err != nil {
		return nil, fmt.Errorf("%s is missing or not octal", protocol.FileModeHeader)
	}
	size := resp.ContentLength
	if resp.StatusCode == http.StatusPartialContent {
		_, whole, _ := strings.Cut(resp.Header.Get("Content-Range"), "/")
		size, err = strconv.ParseInt(whole, 10, 64)
		if err != nil {
			size = -1
		}
	} else if ranged && size != 0 {
		return nil, fmt.Errorf("a range was answered with status %d", resp.StatusCode)
	}
	return &File{ReadCloser: resp.Body, Length: resp.ContentLength, Size: size, Mode: fs.FileMode(mode).Perm()}, nil
}

// StatFile describes a path. It does not follow a final symbolic link.
func (c *Client) StatFile(ctx context.Context, id, path string, o ...FileOption) (*protocol.FileInfo, error) {
	return fetch[protocol.FileInfo](ctx, c, fileRequest(protocol.OpStatFile, id, path, o))
}

// Files yields what is in a folder, in order of name. An error is the last thing yielded.
// If only some could not be read, that is a [*protocol.SkippedError], and follows all the rest.
func (c *Client) Files(ctx context.Context, id, path string, o ...FileOption) iter.Seq2[*protocol.FileInfo, error] {
	return c.filePages(ctx, fileRequest(protocol.OpListFolder, id, path, o))
}

// MakeFolder makes a folder and its parents. One that exists is no error, and keeps its mode.
func (c *Client) MakeFolder(ctx context.Context, id, path string, o ...FileOption) (*protocol.FileInfo, error) {
	return fetch[protocol.FileInfo](ctx, c, fileRequest(protocol.OpMakeFolder, id, path, o))
}

// MoveFile renames a file or a folder, replacing a file at to. It is never
// retried, because a second try would not find what the first had moved.
func (c *Client) MoveFile(ctx context.Context, id, path, to string, o ...FileOption) (*protocol.FileInfo, error) {
	r := fileRequest(protocol.OpMoveFile, id, path, o)
	r.query.Set("to", to)
	return fetch[protocol.FileInfo](ctx, c, r)
}

// RemoveFile removes a file, a link or an empty folder. Like a move, it is never retried.
func (c *Client) RemoveFile(ctx context.Context, id, path string, o ...FileOption) error {
	return c.send(ctx, fileRequest(protocol.OpRemoveFile, id, path, o))
}

// ReadArchive returns a tar of what is in a folder; the caller closes it. The
// guest chooses its entries: package archive unpacks them safely, and tells if it lacks files.
func (c *Client) ReadArchive(ctx context.Context, id, path string, o ...FileOption) (io.ReadCloser, error) {
	r := fileRequest(protocol.OpDownloadArchive, id, path, o)
	resp, err := c.stream(ctx, r)
	if err != nil {
		return nil, err
	}
	return r.progress.count(resp.Body, resp.ContentLength), nil
}

// WriteArchive unpacks a tar, gzipped or not, into a folder, which it makes if
// need be. It reads and retries as [Client.WriteFile] does.
func (c *Client) WriteArchive(ctx context.Context, id, path string, tar io.Reader, o ...FileOption) error {
	r := fileRequest(protocol.OpUploadArchive, id, path, o)
	r.upload = newUpload(tar)
	return c.send(ctx, r)
}
