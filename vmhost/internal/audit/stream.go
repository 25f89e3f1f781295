package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	// pollEvery is how often a stream looks for other hosts' batches.
	pollEvery = time.Second
	// recheckEvery is how long a stream takes a missing batch for one that is yet to come.
	// It is far below any retention.
	recheckEvery = time.Minute
	maxStreams   = 256 // of one tenant on one host
)

var errExpired = protocol.ErrOutputTrimmed.Errorf(
	"events after this cursor are past their retention; go on with after=%s, or with no cursor", protocol.EventsStart)

// Stream reads a tenant's feed. It has one caller at a time, and must be closed.
type Stream struct {
	trail  *Trail
	tenant string
	filter Filter
	fed    chan struct{}

	number  int64 // of the batch to read next
	skip    int   // entries of that batch
	head    int64 // as it was when checked
	checked time.Time
}

// Follow returns the tenant's events after a cursor, from the oldest if that
// is [protocol.EventsStart], and from now on if it is empty.
func (t *Trail) Follow(ctx context.Context, tenant string, filter Filter, cursor string) (*Stream, error) {
	s := &Stream{trail: t, tenant: tenant, filter: filter, fed: make(chan struct{}, 1)}
	if err := s.seek(ctx, cursor); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.streams[tenant]) >= maxStreams {
		const format = "the tenant already has %d event streams open on this host"
		return nil, protocol.ErrRateLimited.Errorf(format, maxStreams)
	}
	t.streams[tenant] = append(t.streams[tenant], s)
	return s, nil
}

func (s *Stream) seek(ctx context.Context, cursor string) (err error) {
	if err := s.checkHead(ctx); err != nil {
		return err
	}
	switch cursor {
	case "":
		s.number = s.head + 1
		return nil
	case protocol.EventsStart:
		s.number, err = s.trail.firstKept(ctx, s.tenant, s.head)
		return err
	}
	_, err = fmt.Sscanf(cursor, "%d-%d", &s.number, &s.skip)
	pastEnd := s.number > s.head+1 || s.number > s.head && s.skip > 0
	if err != nil || s.Cursor() != cursor || s.number < 1 || s.skip < 0 || pastEnd {
		return protocol.ErrInvalidRequest.Errorf("%.80q is not a cursor from this tenant's stream", cursor)
	}
	_, err = s.fetch(ctx)
	return err
}

// Cursor resumes after all that Next has returned or passed over.
func (s *Stream) Cursor() string { return fmt.Sprintf("%d-%d", s.number, s.skip) }

// Next returns what matches of the next batch, or nothing after a short wait for one.
func (s *Stream) Next(ctx context.Context) (events []protocol.AuditEvent, err error) {
	entries, err := s.fetch(ctx)
	if err != nil {
		return nil, err
	}
	if entries == nil {
		return nil, s.wait(ctx)
	}
	if s.skip >= len(entries) { // the batch has been damaged since the cursor was given
		s.number, s.skip = s.number+1, 0
		return nil, nil
	}
	for _, e := range entries[s.skip:] {
		s.skip++
		if s.skip == len(entries) {
			s.number, s.skip = s.number+1, 0
		}
		if s.filter.matches(e) {
			e.Event.Cursor = s.Cursor()
			events = append(events, e.Event)
		}
	}
	return events, nil
}

// checkHead reads the feed's head, unless that was done within recheckEvery.
func (s *Stream) checkHead(ctx context.Context) error {
	if time.Since(s.checked) <= recheckEvery {
		return nil
	}
	head, err := s.trail.head(ctx, s.tenant)
	if err != nil {
		return err
	}
	s.head = head
	s.checked = time.Now()
	return nil
}

// fetch returns the next batch's entries, or nil if it is yet to come.
func (s *Stream) fetch(ctx context.Context) (entries []entry, err error) {
	if err := s.checkHead(ctx); err != nil {
		return nil, err
	}
	b, err := s.trail.read(ctx, s.tenant, feedKey(s.tenant, s.number))
	switch missing := errors.Is(err, bucket.ErrNotFound); {
	case missing && s.number > s.head:
		return nil, nil
	case missing, err == nil && len(b.Entries) == 0:
		return nil, errExpired
	}
	return b.Entries, err
}

func (s *Stream) wait(ctx context.Context) error {
	select {
	case <-s.fed:
	case <-time.After(pollEvery):
	case <-s.trail.stopped:
		return protocol.ErrShuttingDown.Errorf("this vmhost is shutting down; connect again")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

// Close gives the stream's place to another.
func (s *Stream) Close() {
	t := s.trail
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams[s.tenant] = slices.DeleteFunc(t.streams[s.tenant], func(other *Stream) bool { return other == s })
	if len(t.streams[s.tenant]) == 0 {
		delete(t.streams, s.tenant)
	}
}
