//go:build linux

package template

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// rootOf returns a version's root in a runtime's format, and makes it if no host has. It is stored like a base,
// and never made a second time: a saved guest needs the very bytes that it has seen.
func (l *Library) rootOf(ctx context.Context, maker runtime.RootMaker, v Version) (Set, error) {
	format := maker.RootFormat()
	fill := func(ctx context.Context, dir string) error {
		files, release, err := l.Files(ctx, v)
		if err != nil {
			return err
		}
		defer release()
		l.log.Info("making the template's root", "template", v.Name, "format", format)
		return makeRoot(ctx, maker, files, dir)
	}
	if v.Name == Default {
		return l.sets.find(ctx, defaultRootName(maker, v.stored.Image.Digest), fill)
	}
	if root, found := v.stored.root(format); found {
		return root, nil
	}
	if v.stored.Roots == nil {
		const onlyExt4 = "template %q was built by an earlier release and runs only on microVMs; rebuild it"
		return Set{}, protocol.ErrSnapshotMismatch.Errorf(onlyExt4, v.Name)
	}
	return once(ctx, l.sets, fmt.Sprint(v.stored.About, " root ", format), func() (Set, error) {
		return l.addSet(l.sets.ctx, v, fill, func(e *edition, ours Set) (Set, error) {
			return e.addRoot(format, ours), nil
		})
	})
}

func defaultRootName(maker runtime.RootMaker, filesDigest string) string {
	return fmt.Sprintf("images/root-%s-%.32s", maker.RootFormat(), filesDigest)
}

// makeRoot gives the root the template's description too, so that a boot needs no other set.
func makeRoot(ctx context.Context, maker runtime.RootMaker, files image.Image, dir string) error {
	if err := os.Link(filepath.Join(files.Dir, image.InfoFile), filepath.Join(dir, image.InfoFile)); err != nil {
		return err
	}
	return files.ReadTar(ctx, func(tar io.Reader) error {
		return maker.MakeRoot(ctx, runtime.Files{Tar: tar, Dir: files.Dir}, dir)
	})
}

// DefaultRoot returns the folder of the built-in template's root, which stays for as long as the library works.
func (l *Library) DefaultRoot(ctx context.Context, maker runtime.RootMaker) (string, error) {
	v, err := l.Find(ctx, Shared, Default, 0)
	if err != nil {
		return "", err
	}
	root, err := l.rootOf(ctx, maker, v)
	if err != nil {
		return "", err
	}
	dir, release, err := l.sets.fetch(ctx, "", root)
	if err != nil {
		return "", err
	}
	context.AfterFunc(l.sets.ctx, release)
	return dir, nil
}

// LocalRoot is [Library.DefaultRoot] with a cache and no bucket. The folder stays for as long as ctx lasts.
func LocalRoot(ctx context.Context, maker runtime.RootMaker, cache string, log *slog.Logger) (string, error) {
	l := NewLibrary(ctx, nil, nil, cache, "", log)
	name, fill := l.defaultImage()
	files, err := l.sets.local(name, fill)
	if err != nil {
		return "", err
	}
	return l.sets.local(defaultRootName(maker, filepath.Base(files)), func(ctx context.Context, dir string) error {
		return makeRoot(ctx, maker, image.Image{Dir: files}, dir)
	})
}
