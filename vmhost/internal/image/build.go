package image

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

const (
	// handoffDir is where setup.sh leaves what is for the host: the kernel, its modules and a list of packages.
	handoffDir      = "/handoff/"
	maxHandoffBytes = 512 << 20 // held in memory; a cloud kernel takes under 100 MiB
)

// build fills j.image with the default template's files.
func build(ctx context.Context, j job) error {
	j.step("checking the host")
	installer, err := newInstaller(ctx)
	if err != nil {
		return err
	}
	scratch, err := makeScratch(j.image.Dir)
	if err != nil {
		return err
	}
	j.step("finding Debian's keys")
	if err := writeKeyring(ctx, os.DirFS("/"), installer.archive, scratch); err != nil {
		return err
	}
	j.step("downloading npm, uv and ipykernel")
	if err := downloadAll(ctx, hostRegistries(os.DirFS("/"), os.Getenv), scratch); err != nil {
		return err
	}
	handoff := map[string][]byte{}
	err = installer.run(ctx, j, scratch, func(tree io.Reader) error {
		return j.image.writeTar(func(out *tar.Writer) error { return splitHandoff(tree, out, handoff) })
	})
	if err != nil {
		return err
	}
	j.step("unpacking the kernel")
	if err := writeBootFiles(j.image, handoff); err != nil {
		return err
	}
	return removeScratch(ctx, j.image.Dir)
}

// splitHandoff copies mmdebstrap's tar. The files under handoffDir go to handoff instead, by their paths within it.
func splitHandoff(tree io.Reader, out *tar.Writer, handoff map[string][]byte) error {
	var held int64
	buffer := make([]byte, 256<<10)
	return eachEntry(tree, func(header *tar.Header, content io.Reader) (err error) {
		name := path.Join("/", header.Name)
		if strings.HasPrefix(name+"/", handoffDir) {
			held += header.Size
			if held > maxHandoffBytes {
				return fmt.Errorf("the kernel's files exceed %d MiB", maxHandoffBytes>>20)
			}
			if header.Typeflag == tar.TypeReg {
				handoff[strings.TrimPrefix(name, handoffDir)], err = io.ReadAll(content)
			}
			return err
		}
		delete(header.PAXRecords, "SCHILY.xattr.security.selinux") // the build host's labels
		delete(header.Xattrs, "security.selinux")                  //nolint:staticcheck // the reader fills both
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.CopyBuffer(out, content, buffer)
		return err
	})
}

// writeBootFiles makes all but the tar from what setup.sh handed off.
func writeBootFiles(image Image, handoff map[string][]byte) error {
	kernel, err := extractELF(handoff["vmlinuz"])
	if err != nil {
		return fmt.Errorf("unpack the kernel: %w", err)
	}
	modules, err := packModules(handoff)
	if err != nil {
		return fmt.Errorf("collect kernel modules: %w", err)
	}
	info := Info{Suite: strings.TrimSpace(string(handoff["suite"])), Packages: map[string]string{}}
	for line := range strings.Lines(string(handoff["packages"])) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		info.Packages[name] = version
	}
	for _, d := range downloads {
		info.Downloads = append(info.Downloads, d.InstalledPackage)
	}
	release := strings.TrimSpace(string(handoff["release"]))
	boot := Boot{Release: release, kernel: kernel, modules: modules, loadable: handoff[LoadableFile]}
	return image.describe(info, boot)
}
