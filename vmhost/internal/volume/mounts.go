//go:build linux

package volume

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// contentFile is the one file in a volume's manifest.
const contentFile = "volume"

// copyIn returns where a writable volume lies in a machine's folder.
func copyIn(m Mounted, dir string) string { return filepath.Join(dir, "volume-"+m.Name) }

func mountIn(m Mounted, dir string) runtime.Mount {
	return runtime.Mount{Path: copyIn(m, dir), Target: path.Clean(m.Path), ReadOnly: m.ReadOnly}
}

// LeftIn returns the mounts of a machine that has ended in the folder dir. Only the writable ones have files.
func LeftIn(mounted []Mounted, dir string) (mounts []runtime.Mount) {
	for _, m := range mounted {
		mounts = append(mounts, mountIn(m, dir))
	}
	return mounts
}

// Mounts fetches the volumes for a machine in the folder dir. The result goes to template.Base.Restore.
func (s *Store) Mounts(ctx context.Context, tenant string, mounted []Mounted, dir string) ([]runtime.Mount, error) {
	var drives []runtime.Mount
	for _, m := range mounted {
		drive := mountIn(m, dir)
		var err error
		if m.ReadOnly {
			drive.Path, err = s.cached(ctx, tenant, m.Data, dir)
		} else {
			err = s.download(ctx, tenant, m.Data, drive.Path)
		}
		if err != nil {
			return nil, fmt.Errorf("fetch volume %s: %w", m.Name, err)
		}
		drives = append(drives, drive)
	}
	return drives, nil
}

// download makes a sparse file at path.
func (s *Store) download(ctx context.Context, tenant string, data snapshot.Ref, path string) error {
	vault, err := s.snapshots.Tenant(ctx, tenant)
	if err != nil {
		return err
	}
	manifest, err := vault.Load(ctx, data)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(manifest.Sizes()[contentFile]); err != nil {
		return err
	}
	if err := manifest.Extract(ctx, map[string]io.WriterAt{contentFile: file}); err != nil {
		return err
	}
	return file.Close()
}

// Save commits a writable volume, whose file lies complete in the folder dir, to the writer.
func Save(m Mounted, dir string, to *snapshot.Writer) (*snapshot.Manifest, error) {
	return commit(copyIn(m, dir), to)
}

func commit(path string, to *snapshot.Writer) (*snapshot.Manifest, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if err := sparse.Walk(file, to.File(contentFile, info.Size(), nil).Write); err != nil {
		return nil, err
	}
	return to.Commit(nil)
}
