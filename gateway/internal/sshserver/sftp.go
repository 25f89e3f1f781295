package sshserver

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pkg/sftp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	maxLinks  = 40 // in one chain, as in Linux
	maxListed = 1_000_000
)

// files answers SFTP with the file routes.
type files struct {
	// Fixed at construction.
	Target
	ctx      context.Context // of the channel: package sftp gives some requests none
	notes    io.Writer
	writable []string // the session's files.writable

	maxBytes atomic.Int64 // in one file, when last asked

	mu      sync.Mutex
	handles map[string]*handle // by alias
	opened  int
}

// serveSFTP returns once the client has no more to ask. OpenSSH shows only the code of a failure, so its words go
// to notes.
func serveSFTP(ctx context.Context, target Target, channel io.ReadWriteCloser, notes io.Writer) error {
	session, err := target.Client.Session(ctx, target.Session)
	if err != nil {
		return err
	}
	f := &files{Target: target, ctx: ctx, notes: notes, writable: session.Files.Writable, handles: map[string]*handle{}}
	f.maxBytes.Store(int64(session.Limits.FileMiB) << 20)
	start, err := f.workdir()
	if err != nil {
		return err
	}
	handlers := sftp.Handlers{FileGet: f, FilePut: f, FileCmd: f, FileList: f}
	err = sftp.NewRequestServer(channel, handlers, sftp.WithStartDirectory(start)).Serve()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

// workdir returns where relative paths start, even if the file policy hides that folder.
func (f *files) workdir() (string, error) {
	info, err := f.lstat(".")
	if errors.Is(err, protocol.ErrPathNotAllowed) {
		printed, err := f.run("pwd")
		return strings.TrimSuffix(printed, "\n"), err
	}
	if err != nil {
		return "", err
	}
	return info.Path, nil
}

// statusError is a failure as SFTP tells it. It hides its cause, which might pass for the end of a file.
type statusError struct {
	code error
	text string
}

func (e statusError) Error() string { return e.text }
func (e statusError) Unwrap() error { return e.code }

// status is the last step of every handler.
func (f *files) status(err error) error {
	var code error = sftp.ErrSSHFxFailure
	switch {
	case err == nil:
		return nil
	case errors.Is(err, protocol.ErrFileNotFound):
		return statusError{sftp.ErrSSHFxNoSuchFile, err.Error()}
	case errors.Is(err, protocol.ErrPermissionDenied):
		return statusError{sftp.ErrSSHFxPermissionDenied, err.Error()}
	case errors.Is(err, protocol.ErrFileExists): // clients try, and go on
		return statusError{code, err.Error()}
	case errors.Is(err, protocol.ErrPathNotAllowed), errors.Is(err, protocol.ErrForbidden):
		code = sftp.ErrSSHFxPermissionDenied
	case errors.Is(err, errors.ErrUnsupported):
		code = sftp.ErrSSHFxOpUnsupported
	}
	note(f.notes, err, false)
	return statusError{code, err.Error()}
}

func (f *files) as() client.FileOption { return client.AsUser(f.User) }

func (f *files) lstat(name string) (*protocol.FileInfo, error) {
	if name == "" { // as a handle has it
		return nil, errRemoved
	}
	return f.Client.StatFile(f.ctx, f.Session, name, f.as())
}

// stat follows links.
func (f *files) stat(name string) (*protocol.FileInfo, error) {
	for range maxLinks {
		info, err := f.lstat(name)
		if err != nil || info.Type != protocol.TypeSymlink {
			return info, err
		}
		name = info.Target
		if !path.IsAbs(name) {
			name = path.Join(path.Dir(info.Path), name)
		}
	}
	return nil, fmt.Errorf("%q: too many levels of symbolic links", name)
}

// Filelist answers a listing or a stat.
func (f *files) Filelist(r *sftp.Request) (sftp.ListerAt, error) {
	if r.Method != "List" {
		return f.describe(r.Filepath, f.stat)
	}
	h, err := f.openHandle(r)
	if err != nil {
		return nil, f.status(err)
	}
	folder := openFolder{handle: h}
	folder.listing, err = f.list(h.path())
	if err != nil {
		_ = h.Close()
		return nil, f.status(err)
	}
	return folder, nil
}

type openFolder struct {
	*handle
	listing
}

func (f *files) list(folder string) (all listing, _ error) {
	for info, err := range f.Client.Files(f.ctx, f.Session, folder, f.as()) {
		if err != nil {
			return nil, err
		}
		if len(all) == maxListed {
			return nil, fmt.Errorf("%q has more than %d entries", folder, maxListed)
		}
		all = append(all, fileInfo{*info})
	}
	return all, nil
}

// Lstat implements [sftp.LstatFileLister].
func (f *files) Lstat(r *sftp.Request) (sftp.ListerAt, error) { return f.describe(r.Filepath, f.lstat) }

func (f *files) describe(name string, stat func(string) (*protocol.FileInfo, error)) (sftp.ListerAt, error) {
	name, u := f.resolve(name)
	if name == "" && u != nil {
		return listing{fileInfo{protocol.FileInfo{Type: protocol.TypeFile, Size: u.length()}}}, nil
	}
	info, err := stat(name)
	if errors.Is(err, protocol.ErrPathNotAllowed) { // the route names only the last list that it tried
		err = protocol.ErrPathNotAllowed.Errorf("%q is outside the session's files.exportable", name)
	}
	if err != nil {
		return nil, f.status(err)
	}
	if u != nil && info.Type == protocol.TypeFile {
		info.Size = u.length()
	}
	return listing{fileInfo{*info}}, nil
}

// Readlink implements [sftp.ReadlinkFileLister].
func (f *files) Readlink(name string) (string, error) {
	info, err := f.lstat(name)
	if err == nil && info.Type != protocol.TypeSymlink {
		err = fmt.Errorf("%q is not a symbolic link", name)
	}
	if err != nil {
		return "", f.status(err)
	}
	return info.Target, nil
}

// Filecmd answers the requests that change something, and have no data.
func (f *files) Filecmd(r *sftp.Request) error {
	switch r.Method {
	case "Setstat":
		return f.status(f.setAttributes(r))
	case "Mkdir":
		return f.status(f.makeFolder(r.Filepath))
	case "Rmdir", "Remove":
		return f.status(f.remove(r.Filepath, r.Method == "Rmdir"))
	case "Symlink":
		return f.status(f.link(r.Filepath, r.Target))
	case "Rename":
		if err := f.checkFree(r.Target); err != nil {
			return f.status(err)
		}
		return f.PosixRename(r)
	case "Link":
		return f.status(fmt.Errorf("a hard link: %w; make it with the command ln", errors.ErrUnsupported))
	}
	return f.status(fmt.Errorf("%s: %w", r.Method, errors.ErrUnsupported))
}

// PosixRename replaces what has the new name.
func (f *files) PosixRename(r *sftp.Request) error {
	if _, err := f.Client.MoveFile(f.ctx, f.Session, r.Filepath, r.Target, f.as()); err != nil {
		return f.status(err)
	}
	f.moveHandles(r.Filepath, r.Target)
	return nil
}

// checkFree refuses a name that is taken, or whose folder is missing: the file routes would go ahead.
// Whether the policy allows the name is left to the request that follows.
func (f *files) checkFree(name string) error {
	_, err := f.lstat(name)
	switch {
	case err == nil:
		return protocol.ErrFileExists.Errorf("%q exists", name)
	case errors.Is(err, protocol.ErrFileNotFound):
		return f.checkFolderOf(name)
	case errors.Is(err, protocol.ErrPathNotAllowed):
		return nil
	}
	return err
}

func (f *files) checkFolderOf(name string) error {
	if _, err := f.lstat(path.Dir(name)); !errors.Is(err, protocol.ErrPathNotAllowed) {
		return err
	}
	return nil
}

func (f *files) makeFolder(name string) error {
	if err := f.checkFree(name); err != nil {
		return err
	}
	_, err := f.Client.MakeFolder(f.ctx, f.Session, name, f.as())
	return err
}

func (f *files) remove(name string, folder bool) error {
	info, err := f.lstat(name)
	switch {
	case errors.Is(err, protocol.ErrPathNotAllowed):
	case err != nil:
		return err
	case folder && info.Type != protocol.TypeFolder:
		return protocol.ErrNotAFolder.Errorf("%q is not a folder", name)
	case !folder && info.Type == protocol.TypeFolder:
		return protocol.ErrNotAFile.Errorf("%q is a folder", name)
	}
	if err := f.Client.RemoveFile(f.ctx, f.Session, name, f.as()); err != nil {
		return err
	}
	f.moveHandles(name, "")
	return nil
}

// link makes a symbolic link, which the file routes take only in an archive.
func (f *files) link(target, name string) error {
	if err := f.checkFree(name); err != nil {
		return err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	header := &tar.Header{Typeflag: tar.TypeSymlink, Name: path.Base(name), Linkname: target}
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	return f.Client.WriteArchive(f.ctx, f.Session, path.Dir(name), bytes.NewReader(archive.Bytes()), f.as())
}

// checkSize refuses a file that is too large, but first asks whether the limit has been raised.
func (f *files) checkSize(size uint64) error {
	if size <= uint64(f.maxBytes.Load()) {
		return nil
	}
	session, err := f.Client.Session(f.ctx, f.Session)
	if err != nil {
		return err
	}
	limit := int64(session.Limits.FileMiB) << 20
	f.maxBytes.Store(limit)
	if size > uint64(limit) {
		return protocol.ErrTooLarge.Errorf("the session's limits.file_mib allows %d bytes in one file", limit)
	}
	return nil
}

// listing is all that one request describes.
type listing []fs.FileInfo

func (l listing) ListAt(into []fs.FileInfo, offset int64) (int, error) {
	if offset >= int64(len(l)) {
		return 0, io.EOF
	}
	return copy(into, l[offset:]), nil
}
