//go:build linux

package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// output sends one stream's raw bytes. Without an offset it starts at the oldest that is retained.
func output(r *request) error {
	index := slices.Index(process.Streams[:], protocol.Stream(cmp.Or(r.URL.Query().Get("stream"), "stdout")))
	if index < 0 {
		return protocol.ErrInvalidRequest.Errorf("stream must be stdout or stderr")
	}
	offset, err := r.number("offset", -1)
	if err != nil {
		return err
	}
	follow, err := r.flag("follow")
	if err != nil {
		return err
	}
	log := r.process.Logs()[index]
	wake := make(chan struct{}, 1)
	end := log.End()
	reader, err := log.Follow(max(offset, 0), wake)
	if err != nil {
		return err
	}
	defer reader.Close()
	chunk, err := reader.Read(r.Context(), protocol.MaxDataBytes)
	if err != nil {
		return err
	}
	if chunk.Missed > 0 && offset >= 0 {
		return protocol.ErrOutputTrimmed.Errorf(
			"the output before offset %d has left the log; ask for that offset, or for none", chunk.Offset)
	}
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set(protocol.OffsetHeader, strconv.FormatInt(chunk.Offset, 10))
	r.w.Header().Set(protocol.GenerationHeader, strconv.Itoa(r.session.Now().Generation))

	for ended := false; ; {
		if _, err := r.w.Write(chunk.Data); err != nil {
			return nil // the caller has gone
		}
		if !follow && chunk.Offset+int64(len(chunk.Data)) >= end || ended && reader.CaughtUp() {
			return nil
		}
		moment := r.session.Now()
		ended = r.process.Ended()
		if !ended && reader.CaughtUp() {
			if err := r.awaitChange(moment, wake); err != nil {
				r.breakOff(err)
			}
		}
		if _, err := r.session.Authorize(r.principal, protocol.AccessWatch); err != nil {
			r.breakOff(err)
		}
		chunk, err = reader.Read(r.Context(), protocol.MaxDataBytes)
		if err != nil {
			r.breakOff(err)
		}
		if chunk.Missed > 0 {
			r.breakOff(protocol.ErrOutputTrimmed)
		}
	}
}

// awaitChange sends what has been written, and waits until there may be more to tell.
func (r *request) awaitChange(since session.Moment, wake <-chan struct{}) error {
	if since.Gone != nil {
		return since.Gone
	}
	if err := http.NewResponseController(r.w).Flush(); err != nil {
		return err
	}
	select {
	case <-wake:
	case <-since.Changed:
	case <-r.Context().Done():
		return context.Cause(r.Context())
	}
	return nil
}
