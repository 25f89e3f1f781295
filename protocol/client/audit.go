package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	maxEventBytes = 1 << 20
	// eventSilence is three of the stream's heartbeats.
	eventSilence = 45 * time.Second
)

// AuditOptions selects events of a trail. Every field is optional.
type AuditOptions struct {
	Kinds  []protocol.AuditKind // whole, or the part before the dot
	Limit  int                  // the size of a page
	Cursor string               // the NextCursor of an earlier page, or the ID of an event
}

func auditRequest(op *protocol.Operation, kinds []protocol.AuditKind, ids ...string) request {
	r := newRequest(op, ids...)
	for _, kind := range kinds {
		r.query.Add("kind", string(kind))
	}
	return r
}

func (o AuditOptions) request(id string) request {
	r := auditRequest(protocol.OpListAudit, o.Kinds, id)
	setQuery(r, "limit", o.Limit)
	setQuery(r, "cursor", o.Cursor)
	return r
}

// ListAudit returns one page of a session's audit trail, oldest first.
func (c *Client) ListAudit(ctx context.Context, id string, o AuditOptions) (*protocol.AuditList, error) {
	return fetch[protocol.AuditList](ctx, c, o.request(id))
}

// AuditTrail yields a session's audit trail, oldest first. It works on a deleted session too.
// An error is the last thing yielded.
func (c *Client) AuditTrail(ctx context.Context, id string, o AuditOptions) iter.Seq2[*protocol.AuditEvent, error] {
	open := func(p *protocol.AuditList) ([]protocol.AuditEvent, string) { return p.Events, p.NextCursor }
	return pages(ctx, c, o.request(id), open)
}

// Audit returns all that [Client.AuditTrail] yields.
func (c *Client) Audit(ctx context.Context, id string, o AuditOptions) ([]protocol.AuditEvent, error) {
	return collect(c.AuditTrail(ctx, id, o))
}

// EventOptions selects events of the tenant's stream. Every field is optional.
type EventOptions struct {
	Kinds   []protocol.AuditKind // whole, or the part before the dot
	Session string
	// After is the Cursor of an event, or [protocol.EventsStart]. Without it the stream starts now.
	After string
}

// EventStream is the audit events of all the sessions that the caller owns, each once, across reconnects.
type EventStream struct {
	client  *Client
	request request
	cursor  string
}

// Events returns once every later event will be in the stream. It holds no connection but while All runs.
func (c *Client) Events(ctx context.Context, o EventOptions) (*EventStream, error) {
	s := &EventStream{client: c, cursor: o.After, request: auditRequest(protocol.OpFollowAudit, o.Kinds)}
	setQuery(s.request, "session", o.Session)
	// The first thing in a stream is its cursor.
	if err := s.read(ctx, func(*protocol.AuditEvent) bool { return false }); err != nil {
		return nil, err
	}
	return s, nil
}

// Cursor is where the stream stands, for [EventOptions.After].
func (s *EventStream) Cursor() string { return s.cursor }

// All yields events until ctx ends or trying again cannot help, and then that error.
// A later call goes on after the last event yielded.
func (s *EventStream) All(ctx context.Context) iter.Seq2[*protocol.AuditEvent, error] {
	return sequence(func(yield func(*protocol.AuditEvent) bool) error {
		for failures := 0; ; failures++ {
			err := s.read(ctx, func(event *protocol.AuditEvent) bool {
				if event == nil {
					return true
				}
				failures = 0
				return yield(event)
			})
			if err == nil || !transient(err) && ctx.Err() == nil {
				return err
			}
			if err := sleep(ctx, s.client.backoff.delay(failures, err)); err != nil {
				return err
			}
		}
	})
}

// FollowAudit yields a session's trail and then its new events, each once, and ends as [EventStream.All] does.
// With no Session, or with After, there is no trail.
func (c *Client) FollowAudit(ctx context.Context, o EventOptions) iter.Seq2[*protocol.AuditEvent, error] {
	return sequence(func(yield func(*protocol.AuditEvent) bool) error {
		// The stream is opened first, so that no event falls between it and the trail.
		stream, err := c.Events(ctx, o)
		if err != nil {
			return err
		}
		var trail []protocol.AuditEvent
		if o.Session != "" && o.After == "" {
			trail, err = c.Audit(ctx, o.Session, AuditOptions{Kinds: o.Kinds, Limit: protocol.MaxAuditPageSize})
			if err != nil {
				return err
			}
		}
		inTrail := map[string]bool{}
		for _, event := range trail {
			inTrail[event.ID] = true
			if !yield(&event) {
				return nil
			}
		}
		for event, err := range stream.All(ctx) {
			if err != nil || !inTrail[event.ID] && !yield(event) {
				return err
			}
		}
		return nil
	})
}

// read hands over one connection's events, and nil for a heartbeat. It returns nil only when visit has had enough.
func (s *EventStream) read(ctx context.Context, visit func(*protocol.AuditEvent) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	setQuery(s.request, "after", s.cursor)
	resp, err := s.client.stream(ctx, s.request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	silence := time.AfterFunc(eventSilence, cancel)
	defer silence.Stop()
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, maxEventBytes)
	var data []byte
	for id := s.cursor; lines.Scan(); silence.Reset(eventSilence) {
		name, value, _ := bytes.Cut(lines.Bytes(), []byte(": "))
		switch string(name) {
		case "id":
			id = string(value)
		case "data":
			data = bytes.Clone(value)
		case "": // only this empty line shows that the lines before it were whole
			var event *protocol.AuditEvent
			if err := json.Unmarshal(data, &event); data != nil && err != nil {
				return s.client.notAGateway(err)
			}
			silence.Stop()
			s.cursor = id
			data = nil
			if !visit(event) {
				return nil
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return protocol.ErrTooLarge.Errorf("an event from %s is over %d bytes", s.client.url, maxEventBytes)
	}
	return fmt.Errorf("read the events of %s: %w", s.client.url, errors.Join(io.ErrUnexpectedEOF, lines.Err()))
}
