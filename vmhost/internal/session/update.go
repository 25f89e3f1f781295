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
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Update changes a session's settings, limits, network, variables and secrets. Only a restart wakes it.
func (s *Session) Update(ctx context.Context, request protocol.UpdateRequest) (protocol.Session, error) {
	if err := request.Validate(); err != nil {
		return protocol.Session{}, err
	}
	now := time.Now()
	edit := func(r *record.Record) error { return s.apply(request, r, now) }
	err := s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		if request.Restart {
			if err := s.prepareRestart(edit); err != nil {
				return err
			}
		}
		if err := s.change(edit); err != nil {
			return err
		}
		s.Audit.Record(ctx, protocol.AuditEvent{Kind: protocol.AuditUpdated, Detail: describeUpdate(request)})
		if request.Restart {
			return newStart(s).wake(intent{reason: protocol.ReasonRestarted, boot: true})
		}
		if s.phase == running {
			return s.awake.follow(request, now)
		}
		return nil
	})
	return s.View(), err
}

// follow brings the machine into line with an update that has been stored.
func (a *awake) follow(request protocol.UpdateRequest, now time.Time) error {
	a.s.mu.Lock()
	a.secrets.Update(request.Secrets, now)
	a.secrets.UpdateEnv(request.Env)
	a.s.Processes.Tidy()
	files := a.secretFiles(now)
	a.s.mu.Unlock()
	a.updateEgress()
	if request.Secrets != nil {
		a.tell(guest.Request{Secrets: &files})
	}
	if request.Limits.Processes != 0 {
		a.tell(guest.Request{Processes: request.Limits.Processes})
	}
	if request.Limits.CPUPercent != 0 {
		return a.machine.LimitCPU(request.Limits.CPUPercent)
	}
	return nil
}

// tell gives the agent a change that a hello also brings. If that fails the link ends, so that there is one.
func (a *awake) tell(change guest.Request) {
	if a.conn == nil {
		return
	}
	if a.held { // the guest must not go on with secrets that have been withdrawn
		a.disconnect()
		return
	}
	ctx, cancel := context.WithTimeout(a.s.work(), a.s.host.HangTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, a.conn.Link.Close)()
	if _, err := a.conn.Link.Call(ctx, change); err != nil {
		a.conn.Fail(err)
	}
}

func (s *Session) apply(request protocol.UpdateRequest, r *record.Record, now time.Time) (err error) {
	rules := s.host.Policies.Of(s.Tenant)
	r.Settings = r.With(request)
	r.Metadata = protocol.Patch(r.Metadata, request.Metadata)
	if err := protocol.CheckMetadata(r.Metadata); err != nil {
		return err
	}
	if err := s.applyLimits(request, r); err != nil {
		return err
	}
	if request.TTL != nil {
		if r.ExpiresAt, err = rules.Expiry(r.CreatedAt, *request.TTL); err != nil {
			return err
		}
		if err := s.host.Records.Remind(s.work(), *r, r.ExpiresAt); err != nil {
			return err
		}
	}
	if err := applyAwakeLimit(request, r, now); err != nil {
		return err
	}
	if request.Network != nil {
		if r.Network, err = rules.Allow(request.Network); err != nil {
			return err
		}
	}
	if request.Packages != "" {
		r.Packages.Mode = request.Packages
		if r.Packages, err = s.host.Packages.ResolvePolicy(s.Tenant, &r.Packages); err != nil {
			return err
		}
	}
	if request.Secrets == nil && request.Env == nil {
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
	set = set.Update(request.Secrets, now).UpdateEnv(request.Env)
	set.Seal(vault, r)
	if err := protocol.CheckEnv(set.Env); err != nil || request.Secrets == nil {
		return err
	}
	return set.Secrets.Check(now, rules.MaxNetwork)
}

func applyAwakeLimit(request protocol.UpdateRequest, r *record.Record, now time.Time) error {
	counting := r.State == protocol.StateRunning || !r.AwakeUntil.IsZero()
	if request.AwakeLimit != nil && counting {
		r.CountAwakeLimit(now)
	}
	if request.TimeLeft == nil {
		return nil
	}
	if !counting {
		return protocol.ErrConflict.Errorf("time_left is for a session that is awake; resume it, or set awake_limit")
	}
	r.AwakeUntil = now.Add(request.TimeLeft.Std()).UTC()
	return nil
}

// describeUpdate names what a request changes, with the allow-list and limits but no other value.
func describeUpdate(request protocol.UpdateRequest) string {
	var fields map[string]json.RawMessage
	plain, _ := json.Marshal(request) // it was decoded from JSON
	_ = json.Unmarshal(plain, &fields)
	names := slices.Sorted(maps.Keys(fields))
	for i, name := range names {
		switch name {
		case "network":
			names[i] += fmt.Sprint(" ", request.Network.Allow)
		case "env":
			names[i] += fmt.Sprint(" ", slices.Sorted(maps.Keys(request.Env)))
		case "limits", "packages":
			names[i] += " " + string(fields[name])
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
