package packages

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	binaryType = "application/octet-stream"
	plainText  = "text/plain; charset=utf-8"
)

var errGuestLeft = errors.New("the guest stopped the download")

// sendFile passes on a file, from the cache or the upstream.
func (x *exchange) sendFile(want resource) error {
	if err := x.checkRoom(max(want.size, 1)); err != nil {
		return err
	}
	d, err := x.fetch(want)
	if err != nil {
		return err
	}
	defer d.release()
	err = x.follow(d, !want.misnamed)
	// Otherwise a guest could keep the host downloading at no cost to itself.
	if !d.cached && (x.ctx.Err() != nil || errors.Is(err, errGuestLeft) || x.r.Method == http.MethodHead) {
		x.chargeUnsent(d.progress().written - x.event.Bytes)
	}
	return err
}

// follow sends a download once it is whole and checked. If that takes long and early is set, it sends all
// but the last byte as it comes, in chunks, so that a file that turns out wrong ends as a broken transfer.
func (x *exchange) follow(d *download, early bool) error {
	slow := time.NewTimer(x.cache.streamAfter)
	defer slow.Stop()
	for {
		p := d.progress()
		switch {
		case p.err != nil:
			return p.err
		case p.done && !x.begun:
			return x.sendWhole(d.file, p.written, binaryType)
		case p.done:
			return x.sendUpTo(d.file, p.written)
		}
		if err := x.checkRoom(max(p.size, p.written) - x.event.Bytes); err != nil {
			return err
		}
		if x.begun {
			if err := x.sendUpTo(d.file, p.written-1); err != nil {
				return err
			}
		}
		select {
		case <-p.changed:
		case <-x.ctx.Done():
			return errGuestLeft
		case <-slow.C:
			// Before HTTP/1.1 there are no chunks, and a broken transfer looks whole.
			if early && x.r.Method == http.MethodGet && x.r.ProtoAtLeast(1, 1) {
				x.begin(binaryType)
			}
		}
	}
}

func (x *exchange) begin(contentType string) {
	x.w.Header().Set("Content-Type", contentType)
	// The host has a copy, and one in the guest would only grow its snapshots.
	x.w.Header().Set("Cache-Control", "no-store")
	x.w.WriteHeader(http.StatusOK)
	x.begun = true
}

func (x *exchange) sendWhole(file io.ReaderAt, size int64, contentType string) error {
	body := size
	if x.r.Method == http.MethodHead {
		body = 0
	}
	if err := x.checkRoom(body); err != nil {
		return err
	}
	x.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	x.begin(contentType)
	return x.sendUpTo(file, body)
}

func (x *exchange) sendText(text, contentType string) error {
	return x.sendWhole(strings.NewReader(text), int64(len(text)), contentType)
}

// sendIndex passes on an index as it is.
func (x *exchange) sendIndex(want resource, contentType string) error {
	d, err := x.fetchWhole(want)
	if err != nil {
		return err
	}
	defer d.release()
	return x.sendWhole(d.file, d.progress().written, contentType)
}

// sendUpTo sends and counts the bytes between those that were sent and end.
func (x *exchange) sendUpTo(file io.ReaderAt, end int64) error {
	buffer := make([]byte, max(0, min(end-x.event.Bytes, 128<<10)))
	for x.event.Bytes < end {
		part := buffer[:min(int64(len(buffer)), end-x.event.Bytes)]
		if _, err := file.ReadAt(part, x.event.Bytes); err != nil {
			return err
		}
		if err := x.charge(int64(len(part))); err != nil {
			return err
		}
		x.event.Bytes += int64(len(part))
		if _, err := x.w.Write(part); err != nil {
			return errGuestLeft
		}
	}
	_ = http.NewResponseController(x.w).Flush() // the next write tells of a failure
	return nil
}

// parse runs work on an index of the upstream's, when there is memory for it.
func (x *exchange) parse(want resource, work func(index []byte) error) error {
	index, err := x.fetchWhole(want)
	if err != nil {
		return err
	}
	defer index.release()
	return inTurn(x.ctx, x.cache.parsing, func() error {
		data := make([]byte, index.progress().written)
		if _, err := index.file.ReadAt(data, 0); err != nil {
			return err
		}
		return work(data)
	})
}

// inTurn runs work in one of some places. Work must not fetch, since a download may need a place too.
func inTurn(ctx context.Context, places chan struct{}, work func() error) error {
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	case <-ctx.Done():
		return errGuestLeft
	}
	return work()
}

// sendRendered sends what render writes. That goes through a file, so that a slow guest holds no memory.
func (x *exchange) sendRendered(contentType string, render func(io.Writer) error) error {
	file, err := x.cache.store.newDraft()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if err := render(file); err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return x.sendWhole(file, size, contentType)
}
