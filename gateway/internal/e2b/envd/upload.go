package envd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

const (
	// maxUploadedFiles is the most parts in one form.
	maxUploadedFiles = 10_000
	metadataHeader   = "X-Metadata-"
)

var errCutShort = protocol.ErrInvalidRequest.Errorf(
	"the request's body is damaged or did not arrive whole, and nothing of a cut file is kept")

type uploadedFile struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// uploader writes the files of one request, one after another. Those before a failure stay.
type uploader struct {
	files      backend.Files
	path       string // of the query, which may have none
	attributes protocol.AttributeChange

	written []uploadedFile
}

// upload streams the body into a file, or each file of a form into its own.
func upload(c echo.Context, sandbox access.Sandbox) error {
	request := c.Request()
	body := frontend.NewUpload(c)
	defer body.Stop()
	content, err := decode(body, request.Header.Get("Content-Encoding"))
	if err != nil {
		return err
	}
	u := &uploader{
		files: filesOf(sandbox, c.QueryParam("username")), path: c.QueryParam("path"),
		attributes: attributesOf(request.Header), written: []uploadedFile{},
	}
	switch mediaType, parameters, _ := mime.ParseMediaType(request.Header.Get("Content-Type")); mediaType {
	case "application/octet-stream":
		err = u.write(request.Context(), u.path, content)
	case "multipart/form-data":
		err = u.writeForm(request.Context(), multipart.NewReader(content, parameters["boundary"]))
	default:
		err = protocol.ErrInvalidRequest.Errorf("an upload must be application/octet-stream or multipart/form-data")
	}
	return frontend.Answer(c, http.StatusOK, u.written, explainTransfer(err))
}

func decode(body io.Reader, encoding string) (io.Reader, error) {
	switch strings.ToLower(encoding) {
	case "", "identity":
		return body, nil
	case "gzip":
		content, err := gzip.NewReader(body)
		if err != nil {
			return nil, errCutShort
		}
		return content, nil
	}
	return nil, protocol.ErrInvalidRequest.Errorf("Content-Encoding may be gzip, not %.40q", encoding)
}

// attributesOf returns the change that replaces a file's metadata with that of the request.
func attributesOf(header http.Header) protocol.AttributeChange {
	change := protocol.AttributeChange{Clear: metadataPrefix, Set: map[string]string{}}
	for name, values := range header {
		if key, ok := strings.CutPrefix(name, metadataHeader); ok {
			change.Set[metadataPrefix+strings.ToLower(key)] = values[0]
		}
	}
	return change
}

func (u *uploader) writeForm(ctx context.Context, form *multipart.Reader) error {
	taken := map[string]bool{}
	for count := 1; ; count++ {
		part, err := form.NextPart()
		switch {
		case err == io.EOF: //nolint:errorlint // a form that is cut short wraps it
			return nil
		case err != nil:
			return errCutShort
		case count > maxUploadedFiles:
			return protocol.ErrLimitExceeded.Errorf("a form may have %d files; those were written", maxUploadedFiles)
		case part.FormName() != "file":
			return protocol.ErrInvalidRequest.Errorf(`a form's parts must be named "file", not %.40q`, part.FormName())
		}
		// Part.FileName would drop the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		path := cmp.Or(u.path, disposition["filename"])
		if taken[path] {
			return protocol.ErrInvalidRequest.Errorf("the form has two files for %.200q; the first was written", path)
		}
		taken[path] = true
		if err := u.write(ctx, path, part); err != nil {
			return err
		}
	}
}

func (u *uploader) write(ctx context.Context, path string, content io.Reader) error {
	source := &watchedReader{from: content}
	file, err := u.files.Upload(ctx, fromHome(path), source, u.attributes)
	if err != nil && source.failed.Load() {
		return errCutShort
	}
	if err != nil {
		return err
	}
	u.written = append(u.written, uploadedFile{file.Name, "file", file.Path, metadataOf(u.attributes.Set)})
	return nil
}

// watchedReader tells the client's failure from the host's. Once it has ended, it leaves its source alone.
type watchedReader struct {
	from          io.Reader
	ended, failed atomic.Bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	if r.ended.Load() {
		return 0, io.EOF
	}
	n, err := r.from.Read(p)
	if errors.Is(err, io.EOF) {
		r.ended.Store(true)
	} else if err != nil {
		r.failed.Store(true)
	}
	return n, err
}
