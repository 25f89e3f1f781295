//go:build linux

package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Update changes a session's settings, network and secrets, without waking it.
func (s *Session) Update(ctx context.Context, request protocol.UpdateRequest) (protocol.Session, error) {
	if err := request.Validate(); err != nil {
		return protocol.Session{}, err
	}
	now := time.Now()
	err := s.do(ctx, func() error {
		if err := cmp.Or(s.settle(), s.deleted()); err != nil {
			return err
		}
		err := s.write(func(r *record.Record) error {
			return cmp.Or(s.updateSettings(r, request), s.updateAccess(r, request, now))
		})
		if err == nil && s.machine != nil && (request.Network != nil || request.Secrets != nil) {
			s.enforceAccess(request.Secrets, now)
		}
		return err
	})
	if err == nil {
		s.Note(ctx, protocol.AuditEvent{Kind: protocol.AuditUpdated, Detail: describeUpdate(request)})
	}
	return s.View(), err
}

func (s *Session) updateSettings(r *record.Record, request protocol.UpdateRequest) error {
	r.IdleTimeout = orDefault(request.IdleTimeout, r.IdleTimeout)
	r.JobTimeout = orDefault(request.JobTimeout, r.JobTimeout)
	r.CheckpointInterval = orDefault(request.CheckpointInterval, r.CheckpointInterval)
	r.OnCrash, r.Metadata = cmp.Or(request.OnCrash, r.OnCrash), merged(r.Metadata)
	for key, value := range request.Metadata {
		if value == nil {
			delete(r.Metadata, key)
		} else {
			r.Metadata[key] = *value
		}
	}
	return cmp.Or(protocol.CheckMetadata(r.Metadata), s.reschedule(r, request.TTL))
}

func (s *Session) updateAccess(r *record.Record, request protocol.UpdateRequest, now time.Time) (err error) {
	policy := s.policy()
	if request.Network != nil {
		r.Network, err = policy.Allow(request.Network)
	}
	if err != nil || request.Secrets == nil {
		return err
	}
	p, err := s.privateOf(*r)
	if err != nil {
		return err
	}
	p = p.update(request.Secrets, now)
	s.seal(r, p)
	return p.Secrets.check(now, policy.MaxNetwork)
}

// enforceAccess brings a running machine into line with a change that has been stored.
func (s *Session) enforceAccess(changes map[string]*protocol.Secret, now time.Time) {
	s.mu.Lock()
	s.setPrivate(s.private.update(changes, now))
	p, door := *s.private, s.outside.door
	s.mu.Unlock()
	door.Update(s.rules(s.record, p))
	if c := s.conn; c != nil && changes != nil {
		ctx, cancel := context.WithTimeout(s.work(), s.host.HangTimeout)
		defer cancel()
		if _, err := c.tell(ctx, guest.Request{Secrets: new(p.files(now))}); err != nil {
			c.fail(err)
		}
	}
}

// describeUpdate names what a request changes, with the allow-list but no other value.
func describeUpdate(request protocol.UpdateRequest) string {
	var fields map[string]json.RawMessage
	plain, _ := json.Marshal(request) // it was decoded from JSON
	_ = json.Unmarshal(plain, &fields)
	names := slices.Sorted(maps.Keys(fields))
	for i, name := range names {
		switch name {
		case "network":
			names[i] += fmt.Sprint(" ", request.Network.Allow)
		case "secrets":
			names[i] += fmt.Sprint(" ", slices.Sorted(maps.Keys(request.Secrets)))
		}
	}
	return strings.Join(names, ", ")
}

func (s *Session) reschedule(r *record.Record, ttl *protocol.Duration) (err error) {
	if ttl == nil {
		return nil
	}
	if r.ExpiresAt, err = s.policy().Expiry(r.CreatedAt, *ttl); err != nil {
		return err
	}
	return s.host.Records.Remind(s.work(), *r, r.ExpiresAt)
}

// Mint returns the number that a token minted now must carry.
func (s *Session) Mint() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record.Mint, s.deleted()
}

// Revoke ends every token minted so far, and the sockets that use one.
func (s *Session) Revoke(ctx context.Context) error {
	return s.do(ctx, func() error {
		if err := s.settle(); err != nil {
			return err
		}
		return s.write(func(r *record.Record) error {
			r.Mint++
			return nil
		})
	})
}

func (s *Session) deleted() error {
	if s.state() == protocol.StateTerminated {
		return s.ended()
	}
	return nil
}
