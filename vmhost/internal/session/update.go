//go:build linux

package session

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Update changes a session's settings, network and secrets, without waking it.
func (s *Session) Update(ctx context.Context, request protocol.UpdateRequest) (protocol.Session, error) {
	if err := request.Validate(); err != nil {
		return protocol.Session{}, err
	}
	now := time.Now()
	err := s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		if err := s.change(func(r *record.Record) error { return s.apply(request, r, now) }); err != nil {
			return err
		}
		if s.phase == running {
			s.awake.updateAccess(request.Secrets, now)
		}
		s.Audit.Record(ctx, protocol.AuditEvent{Kind: protocol.AuditUpdated, Detail: describeUpdate(request)})
		return nil
	})
	return s.View(), err
}

func (s *Session) apply(request protocol.UpdateRequest, r *record.Record, now time.Time) (err error) {
	rules := s.host.Policies.Of(s.Tenant)
	r.Settings = r.With(request)
	r.Metadata = maps.Collect(maps.All(r.Metadata)) // a copy, which is never nil
	for key, value := range request.Metadata {
		delete(r.Metadata, key)
		if value != nil {
			r.Metadata[key] = *value
		}
	}
	if err := protocol.CheckMetadata(r.Metadata); err != nil {
		return err
	}
	if _, err := rules.Limits(request.Limits); err != nil {
		return err
	}
	r.Limits = policy.FillLimits(request.Limits, r.Limits)
	if request.TTL != nil {
		if r.ExpiresAt, err = rules.Expiry(r.CreatedAt, *request.TTL); err != nil {
			return err
		}
		if err := s.host.Records.Remind(s.work(), *r, r.ExpiresAt); err != nil {
			return err
		}
	}
	if request.Network != nil {
		if r.Network, err = rules.Allow(request.Network); err != nil {
			return err
		}
	}
	if request.Secrets == nil {
		return nil
	}
	vault, err := s.checkpoints.Vault(s.host.Context)
	if err != nil {
		return err
	}
	set, err := s.secretsOf(*r)
	if err != nil {
		return err
	}
	set = set.Update(request.Secrets, now)
	set.Seal(vault, r)
	return set.Secrets.Check(now, rules.MaxNetwork)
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

// Revoke ends every token minted so far, and the sockets that use one.
func (s *Session) Revoke(ctx context.Context) error {
	return s.doSettled(ctx, func() error {
		return s.change(func(r *record.Record) error {
			r.Mint++
			return nil
		})
	})
}
