package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
)

// maxLinkHops is how many symbolic links in a row Linux follows.
const maxLinkHops = 40

// Upload copies a file or a folder of this computer into a session, as cp -r would, and returns the path of
// the copy. If target is a folder, the copy goes inside it; a source that ends in /. is only what it holds.
func (c *Client) Upload(ctx context.Context, id, source, target string, o ...FileOption) (string, error) {
	info, err := os.Stat(source)
	if err != nil {
		return "", err
	}
	inside, err := c.goesInside(ctx, id, target, info.IsDir(), o)
	if err != nil {
		return "", err
	}
	if name := nameInside(filepath.ToSlash(source)); inside && name != "." {
		target = strings.TrimRight(target, "/") + "/" + name
	}
	if info.IsDir() {
		return target, c.UploadFolder(ctx, id, source, target, o...)
	}
	file, err := os.Open(source)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info.Mode().IsRegular() {
		o = keepMode(o, info.Mode())
	}
	_, err = c.WriteFile(ctx, id, target, file, o...)
	return target, err
}

// keepMode adds the option that keeps a mode, where files have one.
func keepMode(o []FileOption, mode fs.FileMode) []FileOption {
	if runtime.GOOS == "windows" {
		return o
	}
	return append(slices.Clip(o), WithMode(mode.Perm()))
}

// goesInside reports whether target is the folder for the copy, and not its name.
// Where the session's policy hides target, a final slash says so.
func (c *Client) goesInside(ctx context.Context, id, target string, fromFolder bool, o []FileOption) (bool, error) {
	slash := strings.HasSuffix(target, "/")
	info, err := c.statThroughLinks(ctx, id, target, o)
	switch {
	case errors.Is(err, protocol.ErrFileNotFound):
		return slash && !fromFolder, nil
	case errors.Is(err, protocol.ErrPathNotAllowed):
		return slash || nameInside(target) == ".", nil
	case err != nil:
		return false, err
	}
	return slash || info.Type == protocol.TypeFolder, nil
}

// nameInside is the name that a copy of source has inside a folder. It is "." where only the contents are meant.
func nameInside(source string) string {
	if name := path.Base(source); name != "/" && name != ".." {
		return name
	}
	return "."
}

// statThroughLinks describes what a path in the session leads to.
func (c *Client) statThroughLinks(ctx context.Context, id, name string, o []FileOption) (*protocol.FileInfo, error) {
	for range maxLinkHops {
		info, err := c.StatFile(ctx, id, name, o...)
		if err != nil || info.Type != protocol.TypeSymlink {
			return info, err
		}
		name = info.Target
		if !path.IsAbs(name) {
			name = path.Dir(info.Path) + "/" + name
		}
	}
	return nil, errors.New("too many levels of symbolic links in the session")
}

// ReadPath returns a file's content, or a tar of what is in a folder; the caller closes it.
// The Mode of a folder has [fs.ModeDir].
func (c *Client) ReadPath(ctx context.Context, id, path string, o ...FileOption) (*File, error) {
	file, err := c.ReadFile(ctx, id, path, o...)
	if !errors.Is(err, protocol.ErrNotAFile) {
		return file, err
	}
	info, err := c.statThroughLinks(ctx, id, path, o)
	if err != nil {
		return nil, err
	}
	if info.Type != protocol.TypeFolder {
		return nil, fmt.Errorf("%s is neither a file nor a folder", path)
	}
	mode, err := strconv.ParseUint(info.Mode, 8, 32)
	if err != nil {
		mode = 0o755
	}
	tar, err := c.ReadArchive(ctx, id, path, o...)
	if err != nil {
		return nil, err
	}
	return &File{ReadCloser: tar, Length: -1, Size: -1, Mode: fs.ModeDir | fs.FileMode(mode).Perm()}, nil
}

// Download is [Client.Upload] the other way. The caller's words name the copy, never the guest's. Each file is
// replaced whole or not at all, and nothing is written through a link that the guest chose.
func (c *Client) Download(ctx context.Context, id, source, target string, o ...FileOption) (string, error) {
	content, err := c.ReadPath(ctx, id, source, o...)
	if err != nil {
		return "", err
	}
	defer content.Close()
	if !content.Mode.IsDir() {
		return saveFile(content, source, target)
	}
	limit, err := c.unpackLimit(ctx, id)
	if err != nil {
		return "", err
	}
	unpack := func(parent *os.Root, name string) error { return unpackAs(parent, name, content, limit) }
	return writeCopy(source, target, "unpack into", unpack)
}

func saveFile(file *File, source, target string) (string, error) {
	info, err := os.Stat(target)
	if err != nil && (target == "" || os.IsPathSeparator(target[len(target)-1])) {
		return "", err
	}
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() { // a device or a pipe, which is written through
		device, err := os.OpenFile(target, os.O_WRONLY, 0)
		if err != nil {
			return "", err
		}
		defer device.Close()
		_, err = io.Copy(device, file)
		return target, err
	}
	return writeCopy(source, target, "save", func(parent *os.Root, name string) error {
		create := func(temporary string) error { return archive.WriteNew(parent, temporary, file, file.Mode) }
		return archive.Replace(parent, name, create)
	})
}

// writeCopy has write make the copy of source in its folder, and returns the copy's path. It follows a link that
// the caller named, but not one that only shares source's name, which an earlier download may have left.
func writeCopy(source, target, action string, write func(parent *os.Root, name string) error) (string, error) {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	folder, name := target, nameInside(source)
	if path.Clean(source) == "~" && protocol.StartsAtHome(source) { // it has no name that the caller has given
		name = "."
	}
	if info, err := os.Stat(target); err != nil || !info.IsDir() {
		target = filepath.Clean(target)
		folder, name = filepath.Dir(target), filepath.Base(target)
	}
	parent, err := os.OpenRoot(folder)
	if err != nil {
		return "", err
	}
	defer parent.Close()
	written := filepath.Join(folder, name)
	if err := write(parent, name); err != nil {
		return "", fmt.Errorf("%s %s: %w", action, written, err)
	}
	return written, nil
}

// unpackAs adds a tar to the folder of that name, which gets the tar's mode if it is new.
func unpackAs(parent *os.Root, name string, tar *File, limit int64) error {
	info, err := parent.Lstat(name)
	isNew := err != nil
	if isNew {
		if err := parent.Mkdir(name, 0o700); err != nil {
			return err
		}
	} else if !info.IsDir() {
		return errors.New("it is a file or a link, not a folder")
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	err = archive.Unpack(root, tar, limit)
	if isNew { // even after a failure, since the next try finds the folder there
		err = errors.Join(err, parent.Chmod(name, tar.Mode.Perm()))
	}
	return err
}
