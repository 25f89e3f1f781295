//go:build linux

package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Machine is an instance, with its folder and the base that it was restored from.
type Machine struct {
	runtime.Instance
	Dir   string
	base  *template.Base
	ended bool
}

// End ends the machine, and leaves its folder. It can be called again.
func (m *Machine) End(log *slog.Logger) {
	if m.Instance != nil && !m.ended {
		if err := m.Close(); err != nil {
			log.Error("cannot clear up after the machine", "error", err)
		}
	}
	m.ended = true
}

// StartCommand returns that of the machine's template, or nothing.
func (m *Machine) StartCommand() string { return m.base.StartCommand }

// Ended reports whether the machine has ended, by itself or by End.
func (m *Machine) Ended() bool { return m.ended || m.Err() != nil }

// Release is End for a machine that is no longer this host's concern, and lets its base go.
func (m *Machine) Release(log *slog.Logger) {
	m.End(log)
	if m.base.Release != nil {
		m.base.Release()
	}
}

// Discard leaves nothing of the machine on this host.
func (m *Machine) Discard(log *slog.Logger) {
	m.Release(log)
	if err := os.RemoveAll(m.Dir); err != nil {
		log.Error("cannot remove the machine's folder", "error", err)
	}
}

// restore returns a frozen clone of the record's base, with changes unless they are nil.
func (p *Pool) restore(ctx context.Context, r record.Record, changes *snapshot.Manifest, fetched func()) (
	_ *Machine, err error,
) {
	rt, err := p.Runtimes.Loading(ctx, r.Origin)
	if err != nil {
		return nil, err
	}
	base, err := p.Templates.Open(ctx, rt, r.Tenant, r.Origin)
	if err != nil {
		return nil, err
	}
	base.CPUPercent = r.Limits.CPUPercent
	m := &Machine{base: base}
	defer func() {
		if err != nil {
			m.Discard(p.Log)
		}
	}()
	if m.Dir, err = os.MkdirTemp(p.Dir, "machine-"); err != nil {
		return nil, err
	}
	mounts, err := p.Volumes.Mounts(ctx, r.Tenant, r.Volumes, m.Dir)
	if err != nil {
		return nil, err
	}
	fetched()
	if m.Instance, err = base.Restore(ctx, m.Dir, changes, mounts...); err != nil {
		return nil, fmt.Errorf("restore the machine: %w", err)
	}
	return m, nil
}

// exercise has the machine fault in the pages that a new name and a first command need.
func (p *Pool) exercise(ctx context.Context, m *Machine) error {
	const firstKey = 1 << 61 // out of the way of sessions' keys, and of the base's
	ctx, cancel := context.WithTimeout(ctx, p.HangTimeout)
	defer cancel()
	if err := m.Thaw(ctx); err != nil {
		return err
	}
	hello := guest.Hello{Hostname: "berth-spare", Live: []guest.Key{guest.TemplateStartKey}}
	link, err := guest.Dial(ctx, m.Instance, hello)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, link.Close)()
	for key := range guest.Key(2) {
		_, _, err = link.Run(ctx, guest.Start{Key: firstKey + key, Command: "true"})
	}
	// An image may have no shell.
	if _, refused := errors.AsType[*protocol.Problem](err); err == nil || refused {
		// The session's usage counts from this report.
		_, err = link.Status(ctx, p.HangTimeout)
	}
	link.Close()
	if err != nil {
		return err
	}
	return m.Freeze(ctx)
}
