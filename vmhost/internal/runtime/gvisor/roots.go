//go:build linux

package gvisor

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/erofs"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// rootFile is a template's file system, in its root.
const rootFile = "root.erofs"

// Roots is the [runtime.RootMaker] of every build of gVisor.
type Roots struct{}

func (Roots) RootFormat() string { return "erofs" }

func (Roots) MakeRoot(_ context.Context, from runtime.Files, dir string) error {
	if err := erofs.FromTar(filepath.Join(dir, rootFile), from.Tar); err != nil {
		return fmt.Errorf("write the root disk: %w", err)
	}
	return nil
}

// writeAgentImage makes the small file system that a guest of the root starts from, as a microVM does from its
// initramfs. The agent stays mapped from it, so it is a part of the base.
func writeAgentImage(path string, agent []byte, root string) error {
	info, err := image.Image{Dir: root}.Info()
	if err != nil {
		return err
	}
	defaults, err := json.Marshal(info.InForce())
	if err != nil {
		return err
	}
	return writeImageWith(path, agent, defaults)
}

func writeImageWith(path string, agent, defaults []byte) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	w := erofs.NewWriter(out)
	program := &tar.Header{Typeflag: tar.TypeReg, Name: devices.AgentProgram, Mode: 0o755}
	if err := w.Add(program, bytes.NewReader(agent)); err != nil {
		return err
	}
	settings := &tar.Header{Typeflag: tar.TypeReg, Name: guest.DefaultsFile, Mode: 0o644}
	if err := w.Add(settings, bytes.NewReader(defaults)); err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	return out.Close()
}
