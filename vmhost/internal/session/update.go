//go:build linux

package session

import (
	"cmp"
	"context"
	"maps"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Update changes timeouts, ttl and metadata, without waking the session.
func (s *Session) Update(ctx context.Context, request protocol.UpdateRequest) (protocol.Session, error) {
	err := s.edit(ctx, func(r *record.Record) error {
		r.IdleTimeout = orDefault(request.IdleTimeout, r.IdleTimeout)
		r.JobTimeout = orDefault(request.JobTimeout, r.JobTimeout)
		if err := s.reschedule(r, request.TTL); err != nil {
			return err
		}
		metadata := map[string]string{}
		maps.Copy(metadata, r.Metadata)
		for key, value := range request.Metadata {
			if value == nil {
				delete(metadata, key)
			} else {
				metadata[key] = *value
			}
		}
		r.Metadata = metadata
		return protocol.CheckMetadata(metadata)
	})
	return s.View(), err
}

func (s *Session) reschedule(r *record.Record, ttl *protocol.Duration) (err error) {
	if ttl == nil {
		return nil
	}
	if r.ExpiresAt, err = s.host.Policy.For(s.tenant).Expiry(r.CreatedAt, *ttl); err != nil {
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

func (s *Session) edit(ctx context.Context, edit func(*record.Record) error) error {
	return s.do(ctx, func() error {
		if err := cmp.Or(s.settle(), s.deleted()); err != nil {
			return err
		}
		return s.write(edit)
	})
}
