//go:build linux

// Package template keeps templates, and makes of their files a root for each kind of runtime and bases: instances
// booted once and saved, of which every session is a clone. No two builds or boots are alike, so the bucket decides
// which files, root and base a cluster uses, and hosts cache them.
package template

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

const bootTimeout = 5 * time.Minute

// Library finds, makes and fetches bases.
type Library struct {
	// DefaultFiles, unless nil, is the built-in template in place of Debian. It is set before any other use, and
	// only for a bucket and a cache that see no other such files.
	DefaultFiles fs.FS
	// DefaultShapes are this host's own, which no bound on shapes refuses. They are set before any call of Origin.
	DefaultShapes []runtime.Shape

	sets     *setStore
	machines string
	log      *slog.Logger
	aliases  sync.Map // alias to Origin

	sameKind, thisHost hostGroup
	loads              sync.Map     // whether a base loads on this host, by digest
	trials             atomic.Int64 // counts what has been put in loads

	needsMicroVM  sync.Map                   // whether an image does, by digest
	kernelAnswers atomic.Int64               // counts what has been put in needsMicroVM
	usedRoot      atomic.Pointer[stored.Set] // the first of the built-in template's that this host has used
}

// NewLibrary returns a library that caches in the folder cache, which hosts may
// share, and boots in the folder machines. Its work goes on while ctx lasts,
// even if the caller who asked for it has gone.
func NewLibrary(
	ctx context.Context, b bucket.Bucket, store *snapshot.Store, cache, machines string, log *slog.Logger,
) *Library {
	return &Library{
		sets: &setStore{ctx: ctx, bucket: b, keys: store, cache: cache, log: log}, machines: machines, log: log,
		sameKind: hostGroup(vmm.HostKind()), thisHost: hostGroup(vmm.BootID()),
	}
}

// Wait returns when the work that was under way has stopped, after the library's context has ended.
func (l *Library) Wait() { l.sets.wait() }

// DefaultCache returns the cache folder of the user who runs this process.
func DefaultCache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "berth")
}

//go:embed all:agent
var agentFolder embed.FS

// Agent returns the guest's init program, which the Makefile builds into this one.
var Agent = sync.OnceValues(func() ([]byte, error) {
	program, err := agentFolder.ReadFile("agent/berth-agent")
	if err != nil {
		return nil, errors.New("this berth was built without its guest agent: build it with `make build`")
	}
	return program, nil
})
