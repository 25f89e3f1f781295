package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/protocol/filetree"
)

// defaultFileMiB bounds what a folder unpacks to, if its session names no limit.
const defaultFileMiB = 10240

// UploadFolder adds what is in a folder of this computer to one in a session, which it makes if need be.
// If some files cannot be read, the rest are copied and the error is a [*protocol.SkippedError].
func (c *Client) UploadFolder(ctx context.Context, id, source, target string, o ...FileOption) error {
	root, err := os.OpenRoot(source)
	if err != nil {
		return err
	}
	defer root.Close()
	return c.UploadRoot(ctx, id, root, target, o...)
}

// UploadRoot is [Client.UploadFolder] for a folder that is open.
func (c *Client) UploadRoot(ctx context.Context, id string, source *os.Root, target string, o ...FileOption) error {
	info, err := source.Stat(".")
	if err != nil {
		return err
	}
	var options archive.Options
	options.Filter, err = localFilter(source, fileRequest(protocol.OpUploadArchive, id, target, o).query)
	if err != nil {
		return err
	}
	var skipped protocol.SkippedFiles
	options.Skip = func(name string, why error) error {
		skipped.Skip(filetree.Skipped(filepath.Join(source.Name(), name), why))
		return nil
	}
	// Only a new folder takes the source's mode, and its owner must be able to fill it.
	if _, err := c.StatFile(ctx, id, target, o...); errors.Is(err, protocol.ErrFileNotFound) {
		if _, err := c.MakeFolder(ctx, id, target, keepMode(o, info.Mode()|0o700)...); err != nil {
			return err
		}
	}
	send := func(tar io.Reader) error { return c.WriteArchive(ctx, id, target, tar, o...) }
	if err := withTar(source, options, send); err != nil {
		return err
	}
	return skipped.Err()
}

// localFilter does here what the query would ask of a session.
func localFilter(folder *os.Root, query url.Values) (filter filetree.Filter, err error) {
	if filter.Exclude, err = filetree.ParseGlobs("exclude", query["exclude"]); err != nil || !query.Has("gitignore") {
		return filter, err
	}
	filter.Gitignore, filter.OpenParent = true, os.OpenRoot
	if filter.Path, err = filepath.Abs(folder.Name()); err == nil {
		filter.Path, err = filepath.EvalSymlinks(filter.Path)
	}
	return filter, err
}

// withTar packs a folder while send reads the tar.
func withTar(folder *os.Root, options archive.Options, send func(tar io.Reader) error) error {
	tar, fill := io.Pipe()
	var packing sync.WaitGroup
	defer packing.Wait()
	defer tar.Close()
	packing.Go(func() {
		buffered := bufio.NewWriterSize(fill, protocol.MaxDataBytes)
		err := archive.PackWith(folder, buffered, options)
		if err == nil {
			err = buffered.Flush()
		}
		fill.CloseWithError(err)
	})
	return send(tar)
}

// DownloadFolder is [Client.UploadFolder] the other way. Nothing is written through a link that the guest chose.
func (c *Client) DownloadFolder(ctx context.Context, id, source, target string, o ...FileOption) error {
	return c.downloadInto(ctx, id, source, o, func() (*os.Root, error) {
		if err := os.MkdirAll(target, fs.ModePerm); err != nil {
			return nil, err
		}
		return os.OpenRoot(target)
	})
}

// DownloadUnder is [Client.DownloadFolder] for a target that lies in parent, and may not lead out of it.
func (c *Client) DownloadUnder(
	ctx context.Context, id, source string, parent *os.Root, target string, o ...FileOption,
) error {
	return c.downloadInto(ctx, id, source, o, func() (*os.Root, error) {
		if err := parent.MkdirAll(target, fs.ModePerm); err != nil {
			return nil, err
		}
		return parent.OpenRoot(target)
	})
}

// downloadInto makes the target only once the session has agreed.
func (c *Client) downloadInto(
	ctx context.Context, id, source string, o []FileOption, makeTarget func() (*os.Root, error),
) error {
	limit, err := c.unpackLimit(ctx, id)
	if err != nil {
		return err
	}
	tar, err := c.ReadArchive(ctx, id, source, o...)
	if err != nil {
		return err
	}
	defer tar.Close()
	target, err := makeTarget()
	if err != nil {
		return err
	}
	defer target.Close()
	return archive.Unpack(target, tar, limit)
}

func (c *Client) unpackLimit(ctx context.Context, id string) (int64, error) {
	session, err := c.Session(ctx, id)
	if err != nil {
		return 0, err
	}
	return int64(cmp.Or(session.Limits.FileMiB, defaultFileMiB)) << 20, nil
}
