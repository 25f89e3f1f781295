//go:build linux

package template

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// maxKernelAnswers is how many of HasOwnKernel's answers are remembered. Past it, each version is read again.
const maxKernelAnswers = 4096

// HasOwnKernel reports whether a template, "name" or "name:3", was built with a kernel or from a template that was.
// An alias has none: its origin has settled what it runs on.
func (l *Library) HasOwnKernel(ctx context.Context, tenant, name string) (bool, error) {
	if _, isAlias := l.aliases.Load(alias{tenant, name}); isAlias {
		return false, nil
	}
	v, err := l.findNamed(ctx, tenant, name)
	if err != nil {
		return false, err
	}
	return l.VersionHasOwnKernel(ctx, v)
}

// VersionHasOwnKernel is HasOwnKernel for a version that has been found. It fetches only the image's description.
func (l *Library) VersionHasOwnKernel(ctx context.Context, v Version) (bool, error) {
	if v.Name == Default {
		return false, nil
	}
	files := v.stored.Image
	if own, known := l.ownKernels.Load(files.Digest); known {
		return own.(bool), nil
	}
	vault, err := l.sets.vault(ctx, string(v.Owner), string(files.Manifest))
	if err != nil {
		return false, err
	}
	manifest, err := vault.Load(ctx, files.Manifest)
	if err != nil {
		return false, err
	}
	description := make(snapshot.Buffer, manifest.Sizes()[image.InfoFile])
	if err := manifest.Extract(ctx, map[string]io.WriterAt{image.InfoFile: description}); err != nil {
		return false, err
	}
	var info image.Info
	if err := json.Unmarshal(description, &info); err != nil {
		return false, fmt.Errorf("read the description of template %s: %w", v.Name, err)
	}
	if l.kernelAnswers.Add(1)%maxKernelAnswers == 0 {
		l.ownKernels.Clear()
	}
	l.ownKernels.Store(files.Digest, info.OwnKernel)
	return info.OwnKernel, nil
}

// checkKernel keeps a template from running on another kernel than its own. A caller that has asked HasOwnKernel
// meets this only if a new version has come since.
func (l *Library) checkKernel(ctx context.Context, v Version, isolation protocol.Isolation) error {
	if isolation == protocol.IsolationMicroVM {
		return nil
	}
	own, err := l.VersionHasOwnKernel(ctx, v)
	if own {
		return protocol.ErrConflict.Errorf("template %s has just been given a kernel of its own; try again", v.Name)
	}
	return err
}
