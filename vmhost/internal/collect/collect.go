//go:build linux

// Package collect deletes what nothing in the bucket refers to any more.
package collect

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Config is the setting collection.
type Config struct {
	// Grace is the least time between the two scans that must find an object unused.
	Grace protocol.Duration `yaml:"grace" min:"1s"`
}

// DefaultConfig returns the settings that apply unless others are given.
func DefaultConfig() Config { return Config{Grace: protocol.Duration(time.Hour)} }

// Environment is what collection is given beside its settings.
type Environment struct {
	Bucket    bucket.Bucket
	Snapshots *snapshot.Store
	// Directory elects the one host that collects, which is this one if HostID holds the lease.
	Directory directory.Directory
	HostID    string
	Lease     time.Duration
	Log       *slog.Logger
}

// Run collects until ctx ends.
func Run(ctx context.Context, config Config, env Environment) {}
