//go:build linux

// Package template turns images into bases: machines booted once and
// snapshotted, of which every session is a clone. No two boots are alike, so
// the bucket decides which image and base a cluster uses, and hosts cache them.
package template

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Default is the name of the built-in template.
const Default = "default"

const bootTimeout = 5 * time.Minute

// Library finds, makes and fetches bases.
type Library struct {
	// DefaultFiles, unless nil, is the built-in template in place of Debian. It is set before any other use, and
	// only for a bucket and a cache that see no other such files.
	DefaultFiles fs.FS

	shelf    *shelf
	machines string
	log      *slog.Logger
	loans    sync.Map // loan to Origin

	sameKind, thisHost hostGroup
	trials             loadTrials
}

// NewLibrary returns a library that caches in the folder cache, which hosts may
// share, and boots in the folder machines. Its work goes on while ctx lasts,
// even if the caller who asked for it has gone.
func NewLibrary(ctx context.Context, b bucket.Bucket, store *snapshot.Store, cache, machines string, log *slog.Logger) *Library {
	return &Library{
		shelf: newShelf(ctx, b, store, cache, log), machines: machines, log: log,
		sameKind: hostGroup(vmm.HostKind()), thisHost: hostGroup(vmm.BootID()),
	}
}

// Wait returns when the work that was under way has stopped, after the library's context has ended.
func (l *Library) Wait() { l.shelf.wait() }

// BuildDefault returns the default template's image from the cache, building it if need be.
func BuildDefault(ctx context.Context, cache string, log *slog.Logger) (image.Image, error) {
	img, err := image.Default(ctx, filepath.Join(cache, "images"), func(step string) {
		log.Info("building the default template", "step", step)
	})
	if err != nil {
		return img, err
	}
	return img, makeReadable(img.Dir)
}

func (l *Library) defaultImage(ctx context.Context) (Set, error) {
	if l.DefaultFiles != nil {
		return l.shelf.find(ctx, "images/given", func(_ context.Context, dir string) error {
			return image.Image{Dir: dir}.WriteFS(l.DefaultFiles)
		})
	}
	return l.shelf.find(ctx, "images/"+Default+"-"+image.Recipe(), func(ctx context.Context, dir string) error {
		built, err := BuildDefault(ctx, l.shelf.cache, l.log)
		for i := 0; i < len(image.Files) && err == nil; i++ {
			err = os.Link(filepath.Join(built.Dir, image.Files[i]), filepath.Join(dir, image.Files[i]))
		}
		return err
	})
}

// DefaultRoot returns the folder of the built-in template's root, which stays for as long as the library works.
func (l *Library) DefaultRoot(ctx context.Context, _ runtime.RootMaker) (string, error) {
	v, err := l.Find(ctx, Shared, Default, 0)
	if err != nil {
		return "", err
	}
	img, release, err := l.Files(ctx, v)
	if err == nil {
		context.AfterFunc(l.shelf.ctx, release)
	}
	return img.Dir, err
}

// LocalRoot returns the folder of a root of the built-in template, with no bucket. It stays for as long as ctx lasts.
func LocalRoot(ctx context.Context, _ runtime.RootMaker, cache string, log *slog.Logger) (string, error) {
	img, err := BuildDefault(ctx, cache, log)
	return img.Dir, err
}

// DefaultCache returns the cache folder of the user who runs this process.
func DefaultCache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "berth")
}
