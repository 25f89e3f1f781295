//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/berth-sh/berth/vmhost/internal/template"
)

// kit is the folder of all that the tests need. The guest sees it at /kit.
func (j *job) kit() string { return filepath.Join(j.dir, "kit") }

func (j *job) gatherPrograms() error {
	for name, path := range j.programs {
		if err := copyProgram(path, filepath.Join(j.kit(), "bin", name)); err != nil {
			return err
		}
	}
	return nil
}

func copyProgram(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o755)
}

// packKit adds what a guest lacks to the kit, and writes it to a disk with room for the cache to grow.
func (j *job) packKit(ctx context.Context, disk string) error {
	mke2fs, err := exec.LookPath("mke2fs")
	if err != nil {
		mke2fs = "/sbin/mke2fs" // not on an ordinary user's PATH
	}
	if err := j.gatherImage(); err != nil {
		return err
	}
	if err := j.gatherMke2fs(ctx, mke2fs); err != nil {
		return err
	}
	pack := exec.CommandContext(ctx, mke2fs, "-q", "-t", "ext4", "-O", "^has_journal", "-d", j.kit(), disk, "16g")
	if output, err := pack.CombinedOutput(); err != nil {
		return fmt.Errorf("pack the tests' disk: %w: %s", err, output)
	}
	return nil
}

// gatherImage makes a cache that holds the default template's root, which a guest could not build.
func (j *job) gatherImage() error {
	inCache, err := filepath.Rel(template.DefaultCache(), j.root)
	if err != nil {
		return err
	}
	return os.CopyFS(filepath.Join(j.kit(), "cache", "berth", inCache), os.DirFS(j.root))
}

// gatherMke2fs lends the guest this host's mke2fs, with its loader and libraries.
func (j *job) gatherMke2fs(ctx context.Context, mke2fs string) error {
	libraries, err := exec.CommandContext(ctx, "ldd", mke2fs).Output()
	if err != nil {
		return fmt.Errorf("list the libraries of %s, from the package e2fsprogs: %w", mke2fs, err)
	}
	const wrapper = "#!/bin/sh\nexec /kit/lib/ld-* --library-path /kit/lib /kit/lib/mke2fs \"$@\"\n"
	for _, path := range append(regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1), mke2fs) {
		if err := copyProgram(path, filepath.Join(j.kit(), "lib", filepath.Base(path))); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(j.kit(), "bin", "mke2fs"), []byte(wrapper), 0o755)
}
