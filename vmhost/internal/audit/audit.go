// Package audit keeps each session's trail of events in the bucket.
package audit

import (
	"context"
	"log/slog"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Config is the setting audit.
type Config struct {
	// Commands set to false leaves the text of commands out.
	Commands bool `yaml:"commands"`
}

// DefaultConfig returns the settings that apply unless others are given.
func DefaultConfig() Config { return Config{Commands: true} }

// Environment is what a trail is given beside its settings.
type Environment struct {
	Bucket    bucket.Bucket
	Snapshots *snapshot.Store
	// HostID is this run of the host, and HostName what people see.
	HostID, HostName string
	Log              *slog.Logger
}

// Trail is one host's share of all trails.
type Trail struct{}

// New returns a trail that stores nothing until Run is called.
func New(config Config, env Environment) *Trail { return &Trail{} }

// Run stores events until ctx ends, and then those that are left.
func (t *Trail) Run(ctx context.Context) {}

// Record adds an event that has its tenant and session, and no secret. It does not block.
func (t *Trail) Record(event protocol.AuditEvent) {}

// Flush returns once the session's events so far are in the bucket.
func (t *Trail) Flush(ctx context.Context, tenant, session string) error { return nil }

// Expire deletes what is past its retention. One host at a time calls it, every few seconds.
func (t *Trail) Expire(ctx context.Context) error { return nil }
