//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

func programsName(of runtime.Platform) string { return "programs/" + of.Driver + "-" + of.Version }

// keepPrograms makes sure that the bucket has what it takes to read the files that a runtime saves. It comes before
// a base is opened, and so before anything of a session is stored. Like the built-in template, they are never deleted.
func (l *Library) keepPrograms(ctx context.Context, rt runtime.Runtime) error {
	versioned, ok := rt.(runtime.Versioned)
	if !ok {
		return nil
	}
	_, err := l.sets.find(ctx, programsName(rt.Platform()), func(_ context.Context, dir string) error {
		for _, path := range versioned.Programs() {
			program, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(dir, filepath.Base(path)), program, readable); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

// programsFor returns [runtime.Saved.Programs] for what was saved on a platform. They stay until release is called.
func (l *Library) programsFor(
	ctx context.Context, rt runtime.Runtime, saved runtime.Platform,
) (dir string, release func(), err error) {
	if _, ok := rt.(runtime.Versioned); !ok || saved.Version == rt.Platform().Version {
		return "", func() {}, nil
	}
	set, err := l.sets.lookUp(programsName(saved))
	if errors.Is(err, bucket.ErrNotFound) {
		const missing = "the files can be read only with %s, which is missing from the bucket"
		return "", nil, protocol.ErrSnapshotDamaged.Errorf(missing, sharedPrefix+programsName(saved))
	}
	if err != nil {
		return "", nil, fmt.Errorf("find the programs of %s: %w", saved, err)
	}
	return l.sets.fetch(ctx, "", set)
}
