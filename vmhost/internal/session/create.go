//go:build linux

package session

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Create returns a new session once it can run a command. With an idempotency
// key that the principal has used before, it returns that session as it is now.
func (h *Host) Create(ctx context.Context, p cluster.Principal, request protocol.CreateRequest, idempotencyKey string) (protocol.Session, error) {
	policy := h.Policy.For(p.Tenant)
	limits, err := policy.Limits(request.Limits)
	_, ttlErr := policy.Expiry(time.Now(), request.TTL)
	if err = cmp.Or(request.Validate(), err, ttlErr, h.checkConfinable(limits)); err != nil {
		return protocol.Session{}, err
	}
	s, err := h.acquire(sessionKey{p.Tenant, record.NewID(p.Tenant, p.Subject, idempotencyKey)})
	if err != nil {
		return protocol.Session{}, err
	}
	defer s.Close()
	fresh := record.Record{
		ID: s.id, Tenant: p.Tenant, Subject: p.Subject, Generation: 1, Mint: 1,
		Template: cmp.Or(request.Template, template.Default), Limits: limits, Metadata: request.Metadata,
		IdleTimeout: orDefault(request.IdleTimeout, h.Policy.IdleTimeout),
		JobTimeout:  orDefault(request.JobTimeout, h.Policy.JobTimeout),
		Ephemeral:   request.Ephemeral,
		Rules:       guest.Rules{NoRoot: request.ReadOnlyRoot, ReadOnlyRoot: request.ReadOnlyRoot, Files: request.Files},
	}
	if request.Sudo != nil {
		fresh.Rules.NoRoot = !*request.Sudo
	}
	err = s.do(ctx, func() error {
		if idempotencyKey != "" {
			if err := s.refresh(); err == nil {
				return s.checkSameRequest(request)
			} else if !errors.Is(err, protocol.ErrSessionNotFound) {
				return err
			}
		}
		return s.create(fresh, request)
	})
	return s.View(), err
}

func (s *Session) create(fresh record.Record, request protocol.CreateRequest) (err error) {
	h, began := s.host, time.Now()
	// A shape that is new costs a boot, for which a full host has no room either.
	if free := h.FreeMiB(); fresh.Limits.MemoryMiB > free {
		return noCapacity(fresh.Limits.MemoryMiB, free)
	}
	if fresh.Origin, err = h.Templates.Origin(h.ctx, h.Driver, s.tenant, fresh.Template, Shape(fresh.Limits)); err != nil {
		return err
	}
	if err := cmp.Or(s.unlock(), s.claim()); err != nil {
		s.release()
		return err
	}
	plain, _ := json.Marshal(request) // it was decoded from JSON
	fresh.Request, fresh.CreatedAt = s.vault.Seal(fresh.Prefix()+"request", plain), time.Now().UTC()
	fresh.ExpiresAt, _ = h.Policy.For(s.tenant).Expiry(fresh.CreatedAt, request.TTL) // Create has checked it
	s.own(&fresh, protocol.ReasonCreated, "")

	var enlisting errgroup.Group
	enlisting.Go(func() error { return h.Records.Enlist(h.ctx, fresh) })
	enlisting.Go(func() error { return h.Records.Remind(h.ctx, fresh, fresh.ExpiresAt) })
	err = cmp.Or(s.startMachine(fresh, nil), enlisting.Wait())
	if err != nil {
		_ = h.Records.Unlist(h.ctx, fresh) // lists pass over entries with no record
	}
	var written record.Record
	if err == nil {
		written, err = h.Records.Swap(h.ctx, fresh)
	}
	if err != nil {
		s.stopMachine()
		s.release()
		if errors.Is(err, bucket.ErrConflict) {
			return cluster.ErrMoved // another host made it first, under the same key
		}
		return fmt.Errorf("create session %s: %w", s.id, err)
	}
	s.change(func() { s.record, s.env, s.table = written, request.Env, &table{} })
	s.publish()
	return s.begin("created", began)
}

// checkConfinable refuses a limit that this host would only pretend to keep.
func (h *Host) checkConfinable(limits protocol.Limits) error {
	if limits.CPUPercent == 0 {
		return nil
	}
	if err := h.Driver.Confined(); err != nil {
		return protocol.ErrLimitExceeded.Errorf("limits.cpu_percent cannot be enforced on this host: %v", err)
	}
	return nil
}

// unlock fetches the tenant's key.
func (s *Session) unlock() (err error) {
	if s.vault == nil {
		s.vault, err = s.host.Snapshots.Tenant(s.host.ctx, s.tenant)
	}
	return err
}

// firstRequest returns the JSON that the session was created with.
func (s *Session) firstRequest() ([]byte, error) {
	if err := s.unlock(); err != nil {
		return nil, err
	}
	return s.vault.Unseal(s.record.Prefix()+"request", s.record.Request)
}

func (s *Session) checkSameRequest(request protocol.CreateRequest) error {
	if s.record.State == protocol.StateTerminated {
		return protocol.ErrSessionDeleted.Errorf("this Idempotency-Key made session %s, which has been deleted; use a new key", s.id)
	}
	first, err := s.firstRequest()
	if err != nil {
		return err
	}
	if again, _ := json.Marshal(request); !bytes.Equal(first, again) {
		return protocol.ErrConflict.Errorf("this Idempotency-Key made session %s from a different request", s.id)
	}
	return nil
}
