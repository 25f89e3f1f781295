package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
)

// defaultFileMiB bounds what a folder unpacks to, if its session names no limit.
const defaultFileMiB = 10240

// download copies source out of the session, and returns the path of the copy.
// The user's words name it, never the guest's.
func (t *transfer) download(ctx context.Context, source, target string, stdout io.Writer) (string, error) {
	file, err := t.ReadFile(ctx, t.session, source, t.user)
	if errors.Is(err, protocol.ErrNotAFile) {
		return t.downloadFolder(ctx, source, target, stdout)
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	t.progress.total.Store(file.Length)
	content := t.progress.count(file)
	if target == "-" {
		_, err := io.Copy(stdout, content)
		return target, err
	}
	if info, err := os.Stat(target); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return target, saveWhole(target, content) // a device or a pipe, which is written through
	} else if err != nil && os.IsPathSeparator(target[len(target)-1]) {
		return "", err
	}
	root, name, err := openPlace(source, target)
	if err != nil {
		return "", err
	}
	defer root.Close()
	written := filepath.Join(root.Name(), name)
	err = archive.Replace(root, name, func(temporary string) error { return archive.WriteNew(root, temporary, content, file.Mode) })
	if err != nil {
		return "", fmt.Errorf("save %s: %w", written, err)
	}
	return written, nil
}

// openPlace returns the folder that a copy of source goes in, and its name there.
// It follows a link that the user named, but not one that only shares source's
// name, which an earlier download may have left.
func openPlace(source, target string) (*os.Root, string, error) {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	folder, name := target, nameInside(source)
	if info, err := os.Stat(target); err != nil || !info.IsDir() {
		target = filepath.Clean(target)
		folder, name = filepath.Dir(target), filepath.Base(target)
	}
	root, err := os.OpenRoot(folder)
	return root, name, err
}

func (t *transfer) downloadFolder(ctx context.Context, source, target string, stdout io.Writer) (string, error) {
	info, err := t.statThroughLinks(ctx, source)
	if err != nil {
		return "", err
	}
	if info.Type != protocol.TypeFolder {
		return "", fmt.Errorf("%s is neither a file nor a folder", source)
	}
	session, err := t.Session(ctx, t.session)
	if err != nil {
		return "", err
	}
	tar, err := t.ReadArchive(ctx, t.session, source, t.user)
	if err != nil {
		return "", err
	}
	defer tar.Close()
	if target == "-" {
		_, err := io.Copy(stdout, t.progress.count(tar))
		return target, err
	}
	parent, name, err := openPlace(source, target)
	if err != nil {
		return "", err
	}
	defer parent.Close()
	mode, err := strconv.ParseUint(info.Mode, 8, 32)
	if err != nil {
		mode = 0o755
	}
	written, limit := filepath.Join(parent.Name(), name), int64(cmp.Or(session.Limits.FileMiB, defaultFileMiB))<<20
	if err := unpackAs(parent, name, fs.FileMode(mode).Perm(), t.progress.count(tar), limit); err != nil {
		return "", fmt.Errorf("unpack into %s: %w", written, err)
	}
	return written, nil
}

// unpackAs adds a tar to the folder of that name, which gets mode if it is new.
func unpackAs(parent *os.Root, name string, mode fs.FileMode, tar io.Reader, limit int64) (err error) {
	if info, missing := parent.Lstat(name); missing != nil {
		if err := parent.Mkdir(name, 0o700); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, parent.Chmod(name, mode)) }()
	} else if !info.IsDir() {
		return errors.New("it is a file or a link, not a folder")
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	return archive.Unpack(root, tar, limit)
}
