//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// contentFile is the one file in a volume's manifest.
const contentFile = "volume"

// copyIn returns where a writable volume lies in a machine's folder.
func copyIn(m Mounted, dir string) string { return filepath.Join(dir, "volume-"+m.Name) }

// Mounts fetches the volumes for a machine in the folder dir. The result goes to template.Base.Restore.
func (s *Store) Mounts(ctx context.Context, tenant string, mounted []Mounted, dir string) ([]runtime.Mount, error) {
	var drives []runtime.Mount
	for _, m := range mounted {
		drive := runtime.Mount{Path: copyIn(m, dir), Target: path.Clean(m.Path), ReadOnly: m.ReadOnly}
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

// Save stores the writable volumes of a machine that is frozen or has ended, under the
// session's prefix. It returns what the session's record is to hold, and the bytes added.
func (s *Store) Save(ctx context.Context, tenant, prefix string, all []Mounted, dir string) ([]Mounted, int64, error) {
	saved := slices.Clone(all)
	var total int64
	for i, m := range all {
		if m.ReadOnly {
			continue
		}
		data, added, err := s.upload(ctx, tenant, prefix+"volumes/", copyIn(m, dir), m.Data)
		if err != nil {
			return all, 0, fmt.Errorf("store volume %s: %w", m.Name, err)
		}
		saved[i].Data = data
		total += added
	}
	return saved, total, nil
}

// upload stores the file at path under a prefix, but for the blocks that old has, unless that is empty.
func (s *Store) upload(ctx context.Context, tenant, under, path string, old snapshot.Ref) (snapshot.Ref, int64, error) {
	vault, err := s.snapshots.Tenant(ctx, tenant)
	if err != nil {
		return "", 0, err
	}
	var parent *snapshot.Manifest
	if old != "" {
		// The file is whole, so it can stand in for a manifest that is not.
		parent, err = vault.Load(ctx, old)
		if err != nil && !errors.Is(err, protocol.ErrSnapshotDamaged) {
			return "", 0, err
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", 0, err
	}
	writer := vault.NewWriter(ctx, under, parent)
	if err := sparse.Walk(file, writer.File(contentFile, info.Size(), nil).Write); err != nil {
		writer.Abort()
		return "", 0, err
	}
	manifest, err := writer.Commit(nil)
	if err != nil {
		writer.Abort()
		return "", 0, err
	}
	return manifest.Ref(), writer.Added(), nil
}
