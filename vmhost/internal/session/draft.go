//go:build linux

package session

import (
	"cmp"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// draft is a session that is about to be made.
type draft struct {
	record  record.Record
	private private
	// volumes are mounted on the authority of by.
	volumes []protocol.Mount
	by      cluster.Principal
	// from, unless nil, is what it starts from in place of a template. It was read at copied.
	from   *record.Snapshot
	copied time.Time
	rescue bool
}

// draft applies the tenant's policy to a request.
func (h *Host) draft(p cluster.Principal, request protocol.CreateRequest) (d draft, err error) {
	policy, now := h.PolicyOf(p.Tenant), time.Now().UTC()
	d = draft{
		private: private{Request: digest(request), Env: request.Env, Secrets: acceptSecrets(request.Secrets, now)},
		volumes: request.Volumes, by: p, rescue: request.Rescue,
		record: record.Record{
			Issuer: p.Issuer, Subject: p.Subject,
			Template: cmp.Or(request.Template, policy.Template, template.Default), Snapshot: request.Snapshot, Limits: request.Limits,
			IdleTimeout:        orDefault(request.IdleTimeout, policy.IdleTimeout),
			JobTimeout:         orDefault(request.JobTimeout, policy.JobTimeout),
			CheckpointInterval: orDefault(request.CheckpointInterval, policy.CheckpointInterval),
			Metadata:           request.Metadata, Ephemeral: request.Ephemeral, OnCrash: request.OnCrash, CreatedAt: now,
			Unmasked: request.MaskSecrets != nil && !*request.MaskSecrets,
			Rules:    stored.Rules{NoRoot: request.ReadOnlyRoot, ReadOnlyRoot: request.ReadOnlyRoot, Files: request.Files},
		},
	}
	r := &d.record
	if request.Sudo != nil {
		r.Rules.NoRoot = !*request.Sudo
	}
	if request.Snapshot != "" {
		if err := h.draftFromSnapshot(p, &d); err != nil {
			return d, err
		}
	}
	var errs [5]error
	r.Limits, errs[0] = policy.Limits(r.Limits)
	r.ExpiresAt, errs[1] = policy.Expiry(now, request.TTL)
	r.Network, errs[2] = policy.Allow(request.Network)
	r.Packages, errs[3] = h.Packages.Settle(p.Tenant, request.Packages)
	errs[4] = h.Volumes.Authorize(h.ctx, p, request.Volumes)
	return d, cmp.Or(cmp.Or(errs[:]...), d.private.Secrets.check(now, policy.MaxNetwork), h.checkConfinable(r.Limits))
}

// checkConfinable refuses a limit that this host would only pretend to keep.
func (h *Host) checkConfinable(limits protocol.Limits) error {
	if limits.CPUPercent == 0 {
		return nil
	}
	if err := h.Runtime.Confined(); err != nil {
		return protocol.ErrLimitExceeded.Errorf("limits.cpu_percent cannot be enforced on this host: %v", err)
	}
	return nil
}
