// Package audit keeps each session's trail of events in the bucket.
//
// An event is stored twice: first in its session's trail, where it sorts by
// time, and then in its tenant's feed, where it sorts by arrival. So reading one
// session costs nothing for the others, and a reader of the feed misses nothing
// that comes late. docs/internals/storage.md has the format.
package audit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	storeEvery = time.Second
	// writeTimeout bounds one attempt to store, and stopTimeout the last attempts of all.
	writeTimeout = 30 * time.Second
	stopTimeout  = 10 * time.Second
)

// Config is the setting audit.
type Config struct {
	Retention protocol.Duration `yaml:"retention" min:"1h"`
	// Commands set to false leaves the text of commands out.
	Commands bool      `yaml:"commands"`
	Redact   []Pattern `yaml:"redact" secret:"true"`
}

func DefaultConfig() Config {
	return Config{Retention: protocol.Duration(90 * 24 * time.Hour), Commands: true}
}

// Environment is what a trail is given beside its settings.
type Environment struct {
	Bucket    bucket.Bucket
	Snapshots *snapshot.Store
	// HostID is this run of the host, and HostName what people see.
	HostID, HostName string
	Log              *slog.Logger
}

// Trail is one host's share of all trails.
type Trail struct {
	config   Config
	env      Environment
	redact   func(string) string
	hostMark string        // ends this host's ids
	stored   chan struct{} // says that there is something for the feeds
	stopped  chan struct{} // closed when Run returns

	mu       sync.Mutex
	sessions map[sessionKey]*queue
	feeds    map[string]*feedQueue // by tenant
	streams  map[string][]*Stream  // by tenant
	held     int                   // bytes in all queues
	clock    int64                 // the time in the last id

	sweep sweep // owned by Expire
}

// New returns a trail that stores nothing until Run is called.
func New(config Config, env Environment) *Trail {
	host := sha256.Sum256([]byte(env.HostID))
	return &Trail{
		config: config, env: env, redact: config.Redactor(), hostMark: fmt.Sprintf("%x", host[:markDigits/2]),
		stored: make(chan struct{}, 1), stopped: make(chan struct{}),
		sessions: map[sessionKey]*queue{}, feeds: map[string]*feedQueue{}, streams: map[string][]*Stream{},
	}
}

// Redact masks what the operator's patterns match.
func (t *Trail) Redact(text string) string { return t.redact(text) }

// Run stores events until ctx ends, and then those that are left.
func (t *Trail) Run(ctx context.Context) {
	defer close(t.stopped)
	// Feeds have their own loop, so that hosts contending for one delay no trail.
	var loops sync.WaitGroup
	loops.Go(func() { t.repeat(ctx, "trails", nil, func() error { return t.storeAll(ctx, false) }) })
	loops.Go(func() { t.repeat(ctx, "feeds", t.stored, func() error { return t.feedAll(ctx) }) })
	loops.Wait()
	t.storeLast(context.WithoutCancel(ctx))
}

// repeat logs only the start and the end of a run of failures.
func (t *Trail) repeat(ctx context.Context, in string, sooner <-chan struct{}, round func() error) {
	tick := time.NewTicker(storeEvery)
	defer tick.Stop()
	for failing := false; ; {
		select {
		case <-tick.C:
		case <-sooner:
		case <-ctx.Done():
			return
		}
		err := round()
		if err != nil && !failing && ctx.Err() == nil {
			t.env.Log.Warn("cannot store audit events; they wait in memory", "in", in, "error", err)
		} else if err == nil && failing {
			t.env.Log.Info("audit events are being stored again", "in", in)
		}
		failing = err != nil
	}
}

func (t *Trail) storeLast(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for {
		storeErr := t.storeAll(ctx, true)
		feedErr := t.feedAll(ctx) // what was stored goes on, even if more was not
		err := errors.Join(storeErr, feedErr)
		if err == nil {
			return
		}
		if cluster.Sleep(ctx, storeEvery) != nil {
			t.env.Log.Error("stopping with audit events that could not be stored", "error", err)
			return
		}
	}
}

func notify(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
