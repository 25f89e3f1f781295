//go:build linux

package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stream"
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

// commentEvery keeps proxies from cutting a quiet event stream.
const commentEvery = 15 * time.Second

// eventStream sends a process's output as server-sent events.
type eventStream struct {
	*request
	generation int
	readers    [2]*stream.Reader
	sent       [2]int64  // the offsets in an event's id
	partial    [2][]byte // read past those: the start of a character
}

func events(r *request) error {
	e := &eventStream{request: r, generation: r.session.Now().Generation}
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		var generation int
		if _, err := fmt.Sscanf(last, "%d:%d:%d", &generation, &e.sent[0], &e.sent[1]); err != nil {
			return protocol.ErrInvalidRequest.Errorf("Last-Event-ID %.80q is not the id of an event", last)
		}
		if _, err := r.session.Processes.Find(r.Context(), r.PathValue("pid"), generation); err != nil {
			return err
		}
	}
	wake := make(chan struct{}, 1)
	for i, log := range r.process.Logs() {
		reader, err := log.Follow(e.sent[i], wake)
		if err != nil {
			return err
		}
		defer reader.Close()
		e.readers[i] = reader
	}
	r.w.Header().Set("Content-Type", "text/event-stream")
	if err := e.run(wake); err != nil {
		r.breakOff(err)
	}
	return nil
}

func (e *eventStream) run(wake chan struct{}) error {
	commented := time.Now() // before the timer starts, so a comment is due whenever that fires
	quiet := time.AfterFunc(commentEvery, func() { stream.Signal(wake) })
	defer quiet.Stop()
	for {
		// A reader who never catches up must lose a revoked token too.
		if _, err := e.session.Authorize(e.principal, protocol.AccessWatch); err != nil {
			return err
		}
		moment := e.session.Now()
		ended := e.process.Ended()
		caughtUp := true
		for i, reader := range e.readers {
			chunk, err := reader.Read(e.Context(), protocol.MaxDataBytes)
			if err != nil {
				return err
			}
			if err := e.sendChunk(i, chunk, ended && reader.CaughtUp()); err != nil {
				return err
			}
			caughtUp = caughtUp && reader.CaughtUp()
		}
		if !caughtUp {
			continue
		}
		if ended {
			return e.send("exit", e.process.Record())
		}
		if time.Since(commented) >= commentEvery {
			commented = time.Now()
			quiet.Reset(commentEvery)
			fmt.Fprint(e.w, ":\n\n")
		}
		if err := e.awaitChange(moment, wake); err != nil {
			return err
		}
	}
}

func (e *eventStream) sendChunk(index int, chunk stream.Chunk, last bool) error {
	name := process.Streams[index]
	if chunk.Missed > 0 {
		gap := protocol.OutputEvent{Stream: name, Offset: chunk.Offset, Missed: chunk.Offset - e.sent[index]}
		e.sent[index] = chunk.Offset
		e.partial[index] = nil
		return e.send("gap", gap)
	}
	data := append(e.partial[index], chunk.Data...)
	whole := len(data)
	if !last {
		whole = stream.WholeRunes(data)
	}
	e.partial[index] = data[whole:]
	if whole == 0 {
		return nil
	}
	event := protocol.OutputEvent{Offset: e.sent[index]}
	event.Text, event.Base64 = stream.Text(data[:whole])
	e.sent[index] += int64(whole)
	return e.send(string(name), event)
}

func (e *eventStream) send(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(e.w, "event: %s\nid: %d:%d:%d\ndata: %s\n\n", name, e.generation, e.sent[0], e.sent[1], data)
	return err
}
