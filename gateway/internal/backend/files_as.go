package backend

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// Limits on a list that is gathered from its pages.
const (
	MaxGatheredFiles = 100_000
	maxGatheredBytes = 32 << 20 // of their paths and details
	maxGatheredPages = 1000
)

// heldUploadBytes is the size up to which an upload is held whole. It then waits among the small requests,
// and can be sent again.
const heldUploadBytes = 128 << 10

// Files is a session's files as one of its guest's users has them. What it describes comes with its details.
type Files struct {
	Caller  *Caller
	Session string
	// User is empty for the template's own. Sudo gives it root's rights over files.
	User string
	Sudo bool
	// Within, unless empty, is a folder that no call may leave.
	Within string
	// Mode, unless nil, is for a file that is uploaded or a folder that is made. IfAbsent keeps a file that exists.
	Mode     *uint32
	IfAbsent bool
}

func (f Files) request(op *protocol.Operation, path string) Request {
	r := fileRequest(op, f.Session, path)
	if f.User != "" {
		r.Query.Set("user", f.User)
	}
	if f.Sudo {
		r.Query.Set("sudo", "true")
	}
	if f.Within != "" {
		r.Query.Set("within", f.Within)
	}
	if f.Mode != nil {
		r.Query.Set("mode", strconv.FormatUint(uint64(*f.Mode), 8))
	}
	if f.IfAbsent && op == protocol.OpUploadFile {
		r.Header = http.Header{"If-None-Match": {"*"}}
	}
	return r
}

func (f Files) describe(ctx context.Context, r Request) (*protocol.FileInfo, error) {
	r.Query.Set("details", "true")
	return fetch[protocol.FileInfo](ctx, f.Caller, r, nil)
}

// Stat does not follow a last link. What would be below a file is not found.
func (f Files) Stat(ctx context.Context, path string) (*protocol.FileInfo, error) {
	info, err := f.describe(ctx, f.request(protocol.OpStatFile, path))
	if errors.Is(err, protocol.ErrNotAFolder) {
		return nil, protocol.ErrFileNotFound.Errorf("%s", protocol.AsProblem(err).Detail)
	}
	return info, err
}

// MakeFolder makes a folder and its parents, unless they exist.
func (f Files) MakeFolder(ctx context.Context, path string) (*protocol.FileInfo, error) {
	return f.describe(ctx, f.request(protocol.OpMakeFolder, path))
}

// Move replaces a file at to, whose folder must exist.
func (f Files) Move(ctx context.Context, from, to string) (*protocol.FileInfo, error) {
	r := f.request(protocol.OpMoveFile, from)
	r.Query.Set("to", to)
	return f.describe(ctx, r)
}

// RemoveAll removes a path and all that is below it, unless there is no such path.
func (f Files) RemoveAll(ctx context.Context, path string) error {
	r := f.request(protocol.OpRemoveFile, path)
	r.Query.Set("recursive", "true")
	err := f.Caller.callForNothing(ctx, r)
	if errors.Is(err, protocol.ErrFileNotFound) {
		return nil
	}
	return err
}

// List returns all of depth levels of a folder, or an error.
func (f Files) List(ctx context.Context, path string, depth int) ([]protocol.FileInfo, error) {
	r := f.request(protocol.OpListFolder, path)
	r.Query.Set("details", "true")
	if depth > 1 {
		r.Query.Set("recursive", "true")
		r.Query.Set("depth", strconv.Itoa(depth))
	}
	var files []protocol.FileInfo
	weight := 0
	for range maxGatheredPages {
		page, err := fetch[protocol.FileList](ctx, f.Caller, r, nil)
		if err != nil {
			return nil, err
		}
		if err := page.Err(); err != nil {
			return nil, err
		}
		files = append(files, page.Files...)
		for _, file := range page.Files {
			weight += file.Weight()
		}
		if len(files) > MaxGatheredFiles || weight > maxGatheredBytes {
			break
		}
		if page.NextCursor == "" {
			return files, nil
		}
		r.Query.Set("cursor", page.NextCursor)
	}
	return nil, protocol.ErrLimitExceeded.Errorf(
		"one list may have %d entries, of %d bytes; list fewer levels", MaxGatheredFiles, maxGatheredBytes)
}

// Download returns the host's answer with a file, or with the part of it that an HTTP range names.
// The caller closes its body.
func (f Files) Download(ctx context.Context, path, byteRange string) (*http.Response, error) {
	r := f.request(protocol.OpDownloadFile, path)
	if byteRange != "" {
		r.Header = http.Header{"Range": {byteRange}}
	}
	return f.Caller.open(ctx, r)
}

// Upload replaces a file with all of content, or not at all, and makes its folders. Its answer has no details.
// After a failure, content may still be being read.
func (f Files) Upload(
	ctx context.Context, path string, content io.Reader, attributes protocol.AttributeChange,
) (*protocol.FileInfo, error) {
	r := f.request(protocol.OpUploadFile, path)
	maps.Copy(r.Query, attributes.Values())
	head, err := io.ReadAll(io.LimitReader(content, heldUploadBytes))
	if err != nil {
		return nil, err
	}
	if len(head) < heldUploadBytes {
		r.Body = head
	} else {
		r.Upload, r.UploadLength = io.MultiReader(bytes.NewReader(head), content), -1
	}
	return fetch[protocol.FileInfo](ctx, f.Caller, r, nil)
}
