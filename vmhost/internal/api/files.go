//go:build linux

package api

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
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

// readFile returns what the query asks of the guest.
func (r *request) readFile(op guest.FileOp) (file guest.File, err error) {
	query := r.URL.Query()
	file = guest.File{
		Op: op, Path: query.Get("path"), User: query.Get("user"), To: query.Get("to"), Cursor: query.Get("cursor"),
	}
	if err := protocol.CheckPath("path", file.Path); err != nil {
		return file, err
	}
	if err := protocol.CheckPath("to", file.To); err != nil && op == guest.OpMove {
		return file, err
	}
	// The link to the guest would change other bytes, and so name another file.
	if !utf8.ValidString(file.Path) || !utf8.ValidString(file.To) {
		return file, protocol.ErrInvalidRequest.Errorf(
			"a path must be UTF-8; reach other names with a command, or in their folder's archive")
	}
	file.Recursive, err = r.flag("recursive")
	if err != nil {
		return file, err
	}
	file.Mode, err = parseMode(query.Get("mode"))
	return file, err
}

func parseMode(text string) (*uint32, error) {
	if text == "" {
		return nil, nil
	}
	mode, err := strconv.ParseUint(text, 8, 32)
	if err != nil || mode > 0o777 {
		return nil, protocol.ErrInvalidRequest.Errorf(
			"mode must be in octal from 0 to 777, such as 644, not %.40q", text)
	}
	return new(uint32(mode)), nil
}

func operate(r *request, file guest.File) error {
	return r.answerFile(r.session.Files.Do(r.Context(), file))
}

func upload(r *request, file guest.File) error {
	return r.answerFile(r.session.Files.Upload(r.Context(), file, r.Body, r.ContentLength))
}

func (r *request) answerFile(reply guest.Reply, err error) error {
	switch {
	case reply.List != nil:
		return r.ok(reply.List, err)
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
