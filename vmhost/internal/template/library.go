//go:build linux

// Package template turns images into bases: machines booted once and
// snapshotted, of which every session is a clone. No two boots are alike, so
// the bucket decides which image and base a cluster uses, and hosts cache them.
package template

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Default is the name of the built-in template.
const Default = "default"

const (
	bootTimeout = 5 * time.Minute
	maxShapes   = 64
)

// Origin names, for good, the base that a session is a clone of.
type Origin struct {
	// Version is that of the template, and zero for the built-in one.
	Version  int              `json:"version,omitempty"`
	Image    Set              `json:"image"`
	Base     Set              `json:"base"`
	Shape    Shape            `json:"shape"`
	Platform machine.Platform `json:"platform"`
}

// Library finds, makes and fetches bases.
type Library struct {
	shelf    *shelf
	machines string
	log      *slog.Logger
}

// NewLibrary returns a library that caches in the folder cache, which hosts may
// share, and boots in the folder machines. Its work goes on while ctx lasts,
// even if the caller who asked for it has gone.
func NewLibrary(ctx context.Context, b bucket.Bucket, store *snapshot.Store, cache, machines string, log *slog.Logger) *Library {
	return &Library{shelf: newShelf(ctx, b, store, cache, log), machines: machines, log: log}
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

func (l *Library) imageSet(ctx context.Context, name string) (Set, error) {
	if name != Default {
		return Set{}, protocol.ErrTemplateNotFound.Errorf("there is no template %.80q; the only one is %q", name, Default)
	}
	return l.shelf.find(ctx, "images/"+Default+"-"+image.Recipe(), func(ctx context.Context, dir string) error {
		built, err := BuildDefault(ctx, l.shelf.cache, l.log)
		for i := 0; i < len(image.Files) && err == nil; i++ {
			err = os.Link(filepath.Join(built.Dir, image.Files[i]), filepath.Join(dir, image.Files[i]))
		}
		return err
	})
}

// Image returns a template's image, on this host's disk.
func (l *Library) Image(ctx context.Context, name string) (image.Image, error) {
	set, err := l.imageSet(ctx, name)
	if err != nil {
		return image.Image{}, err
	}
	dir, release, err := l.shelf.fetch(ctx, "", set)
	if err == nil {
		context.AfterFunc(l.shelf.ctx, release)
	}
	return image.Image{Dir: dir}, err
}

// Origin returns the base for new sessions of a template and shape. It is in the bucket.
func (l *Library) Origin(ctx context.Context, driver machine.Driver, tenant, name string, shape Shape) (Origin, error) {
	origin := Origin{Shape: shape, Platform: driver.Platform()}
	agent, err := agentDigest()
	if err != nil {
		return origin, err
	}
	if origin.Image, err = l.imageSet(ctx, name); err != nil {
		return origin, err
	}
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %x %v %s", origin.Image.Digest, agent, origin.Platform, machine.KernelArgs))
	family := fmt.Sprintf("bases/%x/", identity[:16])
	origin.Base, err = l.shelf.find(ctx, fmt.Sprintf("%s%d-%d-%d", family, shape.VCPUs, shape.MemoryMiB, shape.DiskMiB), func(ctx context.Context, dir string) error {
		if err := l.checkRoom(ctx, family); err != nil {
			return err
		}
		img, err := l.Image(ctx, name)
		if err != nil {
			return err
		}
		l.log.Info("booting the template once, to snapshot it", "template", name, "vcpus", shape.VCPUs, "memory_mib", shape.MemoryMiB, "disk_mib", shape.DiskMiB)
		ctx, cancel := context.WithTimeout(ctx, bootTimeout)
		defer cancel()
		if err := (&Base{Driver: driver, Image: img, Shape: shape, Dir: dir}).Make(ctx, l.machines); err != nil {
			return fmt.Errorf("boot template %s: %w", name, err)
		}
		return nil
	})
	return origin, err
}

// checkRoom refuses one more shape of a template that has too many: each costs a boot, and is stored for good.
func (l *Library) checkRoom(ctx context.Context, family string) error {
	shapes, err := l.shelf.bucket.List(ctx, shelfPrefix+family, "", maxShapes)
	if err == nil && len(shapes) == maxShapes {
		return protocol.ErrLimitExceeded.Errorf("the template already has %d combinations of vcpus, memory_mib and disk_mib; ask for one that is in use", maxShapes)
	}
	return err
}

// Open returns the base that origin names, unless driver cannot load it.
func (l *Library) Open(ctx context.Context, driver machine.Driver, tenant string, origin Origin) (*Base, error) {
	if err := driver.Platform().Loads(origin.Platform); err != nil {
		return nil, err
	}
	return l.open(ctx, driver, tenant, origin)
}

func (l *Library) open(ctx context.Context, driver machine.Driver, tenant string, origin Origin) (*Base, error) {
	imageDir, releaseImage, err := l.shelf.fetch(ctx, tenant, origin.Image)
	if err != nil {
		return nil, err
	}
	dir, releaseBase, err := l.shelf.fetch(ctx, tenant, origin.Base)
	if err != nil {
		releaseImage()
		return nil, err
	}
	return &Base{Driver: driver, Image: image.Image{Dir: imageDir}, Shape: origin.Shape, Dir: dir, Release: func() {
		releaseImage()
		releaseBase()
	}}, nil
}

// DefaultCache returns the cache folder of the user who runs this process.
func DefaultCache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "berth")
}
