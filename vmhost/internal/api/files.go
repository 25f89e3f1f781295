//go:build linux

package api

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func onFile(op guest.FileOp, handle func(*request, guest.File) error) handler {
	return func(r *request) error {
		file, err := r.readFile(op)
		if err != nil {
			return err
		}
		return handle(r, file)
	}
}

func operate(r *request, file guest.File) error {
	return r.answerFile(r.session.Files.Do(r.Context(), file))
}

func upload(r *request, file guest.File) error {
	return r.answerFile(r.session.Files.Upload(r.Context(), file, r.Body, r.ContentLength))
}

func edit(r *request, file guest.File) error {
	var body struct { // a protocol.FileEdit, in which a missing new must not pass for an empty one
		Old string  `json:"old"`
		New *string `json:"new"`
	}
	if err := cluster.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	if body.Old == "" || body.New == nil {
		return protocol.ErrInvalidRequest.Errorf("an edit needs old, which cannot be empty, and new")
	}
	return r.answerFile(r.session.Files.Edit(r.Context(), file, protocol.FileEdit{Old: body.Old, New: *body.New}))
}

func (r *request) answerFile(reply guest.Reply, err error) error {
	switch {
	case reply.List != nil:
		return r.ok(reply.List, err)
	case reply.Found != nil:
		return r.ok(reply.Found, err)
	case reply.Info != nil:
		return r.ok(reply.Info, err)
	}
	return r.done(err)
}

var rangePattern = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)

// parseRange returns nil for a header that is not one range, which HTTP lets a server ignore.
func parseRange(header string) *guest.Range {
	match := rangePattern.FindStringSubmatch(header)
	if match == nil {
		return nil
	}
	first, firstErr := strconv.ParseInt(match[1], 10, 64)
	last, lastErr := strconv.ParseInt(match[2], 10, 64)
	switch {
	case firstErr == nil && lastErr == nil && first <= last:
		return &guest.Range{First: first, Last: last}
	case firstErr == nil && lastErr != nil:
		return &guest.Range{First: first, Last: math.MaxInt64}
	case firstErr != nil && last > 0:
		return &guest.Range{First: -last, Last: math.MaxInt64}
	}
	return nil
}

func download(r *request, file guest.File) error {
	if file.Op == guest.OpRead {
		file.Range = parseRange(r.Header.Get("Range"))
	}
	began := false
	err := r.session.Files.Download(r.Context(), file, func(reply guest.Reply) io.Writer {
		began = true
		header := r.w.Header()
		status := http.StatusOK
		header.Set("Content-Disposition", "attachment")
		header.Set("Content-Type", "application/x-tar")
		if file.Op == guest.OpRead {
			header.Set("Content-Type", "application/octet-stream")
			header.Set("Content-Length", strconv.FormatInt(reply.Length, 10))
			header.Set("Accept-Ranges", "bytes")
			header.Set("Last-Modified", reply.Info.ModifiedAt.UTC().Format(http.TimeFormat))
			header.Set(protocol.FileModeHeader, reply.Info.Mode) // known to be a number
		}
		if file.WithVersion {
			header.Set("ETag", strconv.Quote(reply.Info.Version))
		}
		if file.Range != nil {
			status = http.StatusPartialContent
			last := reply.Offset + reply.Length - 1
			header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", reply.Offset, last, reply.Info.Size))
		}
		r.w.WriteHeader(status)
		return r.w
	})
	if err != nil && began {
		r.breakOff(err)
	}
	return err
}
