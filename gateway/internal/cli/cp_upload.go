package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/protocol/client"
)

// upload copies source into the session, and returns the path of the copy.
func (t *transfer) upload(ctx context.Context, source, target string, stdin io.Reader) (string, error) {
	if source == "-" {
		_, err := t.WriteFile(ctx, t.session, target, t.progress.count(stdin), t.user)
		return target, err
	}
	info, err := os.Stat(source)
	if err != nil {
		return "", err
	}
	inside, err := t.goesInside(ctx, target, info.IsDir())
	if err != nil {
		return "", err
	}
	if name := nameInside(filepath.ToSlash(source)); inside && name != "." {
		target = strings.TrimRight(target, "/") + "/" + name
	}
	if info.IsDir() {
		return target, t.uploadFolder(ctx, source, target, info.Mode())
	}
	file, err := os.Open(source)
	if err != nil {
		return "", err
	}
	defer file.Close()
	options := []client.FileOption{t.user}
	if info.Mode().IsRegular() {
		t.progress.total.Store(info.Size())
		options = t.keeping(info.Mode())
	}
	_, err = t.WriteFile(ctx, t.session, target, t.progress.count(file), options...)
	return target, err
}

// keeping gives the options that keep a mode, where files have one.
func (t *transfer) keeping(mode fs.FileMode) []client.FileOption {
	if runtime.GOOS == "windows" {
		return []client.FileOption{t.user}
	}
	return []client.FileOption{t.user, client.WithMode(mode)}
}

// goesInside reports whether target is the folder for the copy, and not its name.
// Where the session's policy hides target, a final slash says so.
func (t *transfer) goesInside(ctx context.Context, target string, sourceIsFolder bool) (bool, error) {
	slash := strings.HasSuffix(target, "/")
	info, err := t.statThroughLinks(ctx, target)
	switch {
	case errors.Is(err, protocol.ErrFileNotFound):
		return slash && !sourceIsFolder, nil
	case errors.Is(err, protocol.ErrPathNotAllowed):
		return slash || nameInside(target) == ".", nil
	case err != nil:
		return false, err
	}
	return slash || info.Type == protocol.TypeFolder, nil
}

func (t *transfer) uploadFolder(ctx context.Context, source, target string, mode fs.FileMode) error {
	root, err := os.OpenRoot(source)
	if err != nil {
		return err
	}
	defer root.Close()
	// Only a new folder takes the source's mode, and its owner must be able to fill it.
	if _, err := t.StatFile(ctx, t.session, target, t.user); errors.Is(err, protocol.ErrFileNotFound) {
		if _, err := t.MakeFolder(ctx, t.session, target, t.keeping(mode|0o700)...); err != nil {
			return err
		}
	}
	tar, fill := io.Pipe()
	var packing sync.WaitGroup
	defer packing.Wait()
	defer tar.Close()
	packing.Go(func() {
		buffered := bufio.NewWriterSize(fill, protocol.MaxDataBytes)
		fill.CloseWithError(cmp.Or(archive.Pack(root, buffered), buffered.Flush()))
	})
	return t.WriteArchive(ctx, t.session, target, t.progress.count(tar), t.user)
}
