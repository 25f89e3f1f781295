package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// The tree is installed in a scratch folder outside the cache, because the
// subordinate users that own it cannot enter a private home. A link in the
// build's folder records where it is, for whoever has to clear it.
const (
	scratchLink   = "scratch"
	scratchPrefix = "berth-image-"
	removeTimeout = 2 * time.Minute
)

// makeScratch makes the scratch folder of the build in dir.
func makeScratch(dir string) (string, error) {
	parent := os.Getenv("TMPDIR")
	if !filepath.IsAbs(parent) || !openToAll(parent) {
		parent = "/var/tmp" // /tmp is often in memory, and too small
	}
	scratch := filepath.Join(parent, scratchPrefix+rand.Text())
	if err := os.Symlink(scratch, filepath.Join(dir, scratchLink)); err != nil {
		return "", err
	}
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return "", err
	}
	return scratch, os.Chmod(scratch, 0o711)
}

// openToAll reports whether every user can reach what is in dir.
func openToAll(dir string) bool {
	stat, err := os.Stat(dir)
	if err != nil || stat.Mode()&0o001 == 0 {
		return false
	}
	return dir == "/" || openToAll(filepath.Dir(dir))
}

// removeScratch removes the scratch folder of the build in dir, if it has one,
// even once ctx has ended.
func removeScratch(ctx context.Context, dir string) error {
	link := filepath.Join(dir, scratchLink)
	scratch, err := os.Readlink(link)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if isOurScratch(scratch) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
		defer cancel()
		if err := removeTree(ctx, scratch); err != nil {
			return fmt.Errorf("remove %s: %w", scratch, err)
		}
	}
	return os.Remove(link)
}

func isOurScratch(path string) bool {
	stat, err := os.Lstat(path)
	return err == nil && stat.IsDir() && strings.HasPrefix(filepath.Base(path), scratchPrefix) &&
		int(stat.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

func removeTree(ctx context.Context, scratch string) error {
	remove := func() error {
		_, err := output(command(ctx, "rm", "-rf", "--one-file-system", scratch))
		return err
	}
	err := remove()
	if err == nil || os.Geteuid() == 0 {
		return err
	}
	// What is left belongs to subordinate users, and only their root can empty it.
	mmdebstrap, err := findProgram("mmdebstrap", "mmdebstrap")
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(scratch)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		empty := command(ctx, mmdebstrap, "--unshare-helper",
			"find", filepath.Join(scratch, entry.Name()), "-xdev", "-mindepth", "1", "-delete")
		empty.Dir = "/"
		if _, err := output(empty); err != nil {
			return err
		}
	}
	return remove()
}
