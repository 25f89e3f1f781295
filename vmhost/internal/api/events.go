//go:build linux

package api

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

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
