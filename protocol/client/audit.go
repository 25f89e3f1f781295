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
	"net/http"
	"net/url"
	"strconv"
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

func kindQuery(kinds []protocol.AuditKind) url.Values {
	query := url.Values{}
	for _, kind := range kinds {
		query.Add("kind", string(kind))
	}
	return query
}

// ListAudit returns one page of a session's audit trail, oldest first.
func (c *Client) ListAudit(ctx context.Context, id string, o AuditOptions) (*protocol.AuditList, error) {
	query := kindQuery(o.Kinds)
	if o.Limit != 0 {
		query.Set("limit", strconv.Itoa(o.Limit))
	}
	if o.Cursor != "" {
		query.Set("cursor", o.Cursor)
	}
	return fetch[protocol.AuditList](ctx, c, request{method: http.MethodGet, path: []string{id, "audit"}, query: query})
}

// Audit returns every page of a session's audit trail, oldest first. It works on a deleted session too.
func (c *Client) Audit(ctx context.Context, id string, o AuditOptions) (events []protocol.AuditEvent, err error) {
	for {
		page, err := c.ListAudit(ctx, id, o)
		if err != nil {
			return nil, err
		}
		events = append(events, page.Events...)
		if o.Cursor = page.NextCursor; o.Cursor == "" {
			return events, nil
		}
	}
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
	s := &EventStream{client: c, cursor: o.After, request: request{method: http.MethodGet, collection: "events", query: kindQuery(o.Kinds)}}
	if o.Session != "" {
		s.request.query.Set("session", o.Session)
	}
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
	return func(yield func(*protocol.AuditEvent, error) bool) {
		for failures := 0; ; failures++ {
			err := s.read(ctx, func(event *protocol.AuditEvent) bool {
				if event != nil {
					failures = 0
				}
				return event == nil || yield(event, nil)
			})
			if err == nil {
				return
			}
			if transient(err) || ctx.Err() != nil {
				if err = sleep(ctx, s.client.backoff.delay(failures, err)); err == nil {
					continue
				}
			}
			yield(nil, err)
			return
		}
	}
}

// read hands over one connection's events, and nil for a heartbeat. It returns nil only when visit has had enough.
func (s *EventStream) read(ctx context.Context, visit func(*protocol.AuditEvent) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.cursor != "" {
		s.request.query.Set("after", s.cursor)
	}
	body, err := s.client.stream(ctx, s.request)
	if err != nil {
		return err
	}
	defer body.Close()
	silence := time.AfterFunc(eventSilence, cancel)
	defer silence.Stop()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	var data []byte
	for id := s.cursor; lines.Scan(); silence.Reset(eventSilence) {
		switch name, value, _ := bytes.Cut(lines.Bytes(), []byte(": ")); string(name) {
		case "id":
			id = string(value)
		case "data":
			data = bytes.Clone(value)
		case "": // only this empty line shows that the lines before it were whole
			var event *protocol.AuditEvent
			if err := json.Unmarshal(data, &event); data != nil && err != nil {
				return finalError{fmt.Errorf("%s does not answer like a Berth gateway: %w", s.client.url, err)}
			}
			silence.Stop()
			if s.cursor, data = id, nil; !visit(event) {
				return nil
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return protocol.ErrTooLarge.Errorf("an event from %s is over %d bytes", s.client.url, maxEventBytes)
	}
	return fmt.Errorf("read the events of %s: %w", s.client.url, errors.Join(io.ErrUnexpectedEOF, lines.Err()))
}
