//go:build linux

package template

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// Default is the name of the built-in template. Every host can build its files, so the bucket has only its roots.
const Default = "default"

// BuiltIn returns the one version of the built-in template.
func BuiltIn() Version { return Version{Name: Default, stored: &edition{}} }

func logSteps(log *slog.Logger) func(string) {
	return func(step string) { log.Info("building the default template", "step", step) }
}

// LocalRoot returns the folder of the built-in template's root as this host has made it, building it if need be.
func LocalRoot(ctx context.Context, maker runtime.RootMaker, cache string, log *slog.Logger) (string, error) {
	root, err := image.DefaultRoot(ctx, filepath.Join(cache, "images"), maker, logSteps(log))
	if err != nil {
		return "", err
	}
	return root.Dir, eachFile(root.Dir, finishFile)
}

// TrialRoot returns the folder of a root of the built-in template, which stays for as long as the library works.
// It is the bucket's, or else this host's, which it does not store: the runtime may turn out not to work.
func (l *Library) TrialRoot(ctx context.Context, maker runtime.RootMaker) (string, error) {
	root, err := l.sets.lookUp(l.defaultRootName(maker.RootFormat()))
	if errors.Is(err, bucket.ErrNotFound) {
		return LocalRoot(ctx, maker, l.sets.cache, l.log)
	}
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

func (l *Library) defaultRootName(format string) string {
	if l.DefaultFiles != nil {
		return "images/given-" + format
	}
	return "images/" + Default + "-" + image.Recipe() + "-" + format
}

// defaultRoot returns the root that the bucket has, after storing this host's if it has none.
func (l *Library) defaultRoot(ctx context.Context, maker runtime.RootMaker) (stored.Set, error) {
	set, err := l.sets.find(ctx, l.defaultRootName(maker.RootFormat()), func(ctx context.Context, dir string) error {
		if l.DefaultFiles != nil {
			files, release, err := l.localFiles(ctx)
			if err != nil {
				return err
			}
			defer release()
			return files.MakeRoot(ctx, maker, dir)
		}
		root, err := LocalRoot(ctx, maker, l.sets.cache, l.log)
		if err != nil {
			return err
		}
		return eachFile(root, func(name string, _ int64, file *os.File) error {
			return os.Link(file.Name(), filepath.Join(dir, name))
		})
	})
	if err == nil {
		l.usedRoot.CompareAndSwap(nil, &set)
	}
	return set, err
}

// defaultFiles prefers the microVMs' stored root, which can be read as an image: that has the package versions that
// their sessions have, and spares this host a build.
func (l *Library) defaultFiles(ctx context.Context) (_ image.Image, release func(), err error) {
	root, err := l.sets.lookUp(l.defaultRootName(image.Ext4Format))
	if errors.Is(err, bucket.ErrNotFound) {
		return l.localFiles(ctx)
	}
	if err != nil {
		return image.Image{}, nil, err
	}
	dir, release, err := l.sets.fetch(ctx, "", root)
	return image.Image{Dir: dir}, release, err
}

// localFiles returns the built-in template's files as this host builds them.
func (l *Library) localFiles(ctx context.Context) (files image.Image, release func(), err error) {
	if l.DefaultFiles == nil {
		files, err = image.Default(ctx, filepath.Join(l.sets.cache, "images"), logSteps(l.log))
		return files, func() {}, err
	}
	files.Dir, err = l.sets.scratch()
	if err != nil {
		return files, nil, err
	}
	// A folder that is left behind goes with the other abandoned ones.
	return files, func() { _ = os.RemoveAll(files.Dir) }, files.WriteFS(l.DefaultFiles)
}

// anyDefaultRoot prefers a root that this host runs, which spares it a build of the files.
func (l *Library) anyDefaultRoot(ctx context.Context) (_ image.Image, release func(), err error) {
	root := l.usedRoot.Load()
	if root == nil {
		return l.defaultFiles(ctx)
	}
	dir, release, err := l.sets.fetch(ctx, "", *root)
	return image.Image{Dir: dir}, release, err
}

func (l *Library) describeDefault(ctx context.Context, into *protocol.TemplateContents) error {
	img, release, err := l.anyDefaultRoot(ctx)
	if err != nil {
		return err
	}
	defer release()
	*into, err = Contents(img)
	if err != nil {
		return err
	}
	info, err := img.Info()
	for _, name := range slices.Sorted(maps.Keys(info.Packages)) {
		installed := protocol.InstalledPackage{Manager: "apt", Name: name, Version: info.Packages[name]}
		into.Packages = append(into.Packages, installed)
	}
	into.Packages = append(into.Packages, info.Downloads...)
	return err
}
