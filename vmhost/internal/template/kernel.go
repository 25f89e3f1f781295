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

// maxKernelAnswers is how many of NeedsMicroVM's answers are remembered. Past it, each version is read again.
const maxKernelAnswers = 4096

// NeedsMicroVM reports whether a template, "name" or "name:3", has a kernel of its own or asks for a microVM.
// An alias does not: its origin has settled what it runs on.
func (l *Library) NeedsMicroVM(ctx context.Context, tenant, name string) (bool, error) {
	if _, isAlias := l.aliases.Load(alias{tenant, name}); isAlias {
		return false, nil
	}
	v, err := l.findNamed(ctx, tenant, name)
	if err != nil {
		return false, err
	}
	return l.VersionNeedsMicroVM(ctx, v)
}

// VersionNeedsMicroVM is NeedsMicroVM for a version that has been found. It fetches only the image's description.
func (l *Library) VersionNeedsMicroVM(ctx context.Context, v Version) (bool, error) {
	if v.Name == Default {
		return false, nil
	}
	files := v.stored.Image
	if needs, known := l.needsMicroVM.Load(files.Digest); known {
		return needs.(bool), nil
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
		l.needsMicroVM.Clear()
	}
	l.needsMicroVM.Store(files.Digest, info.NeedsMicroVM())
	return info.NeedsMicroVM(), nil
}

// checkKernel keeps a template that needs a microVM from running elsewhere. A caller that has asked NeedsMicroVM
// meets this only if a new version has come since.
func (l *Library) checkKernel(ctx context.Context, v Version, isolation protocol.Isolation) error {
	if isolation == protocol.IsolationMicroVM {
		return nil
	}
	needs, err := l.VersionNeedsMicroVM(ctx, v)
	if needs {
		return protocol.ErrConflict.Errorf("template %s has just come to need a microVM; try again", v.Name)
	}
	return err
}
