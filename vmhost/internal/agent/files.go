//go:build linux

package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// fileRequest is one operation, carried out with its user's permissions.
type fileRequest struct {
	guest.File
	transfer             *guest.Transfer
	writable, exportable zone
	asFolder             bool // the path was given with a slash at its end
}

func zones(policy protocol.FilePolicy) (writable, exportable zone) {
	return zone{"files.writable", policy.Writable}, zone{"files.exportable", policy.Exportable}
}

var fileOps = map[guest.FileOp]func(fileRequest) (guest.Reply, error){
	guest.OpStat: fileRequest.stat, guest.OpList: fileRequest.list, guest.OpMkdir: fileRequest.mkdir,
	guest.OpMove: fileRequest.move, guest.OpRemove: fileRequest.remove,
	guest.OpRead: fileRequest.read, guest.OpPack: fileRequest.pack,
	guest.OpWrite: fileRequest.write, guest.OpUnpack: fileRequest.unpack,
}

func (a *agent) file(request guest.File, stream *guest.Stream) {
	a.mu.Lock()
	rules := a.rules
	a.mu.Unlock()
	r := fileRequest{File: request, transfer: guest.NewTransfer(stream, 0)}
	defer r.transfer.Close()
	r.asFolder, r.Path = strings.HasSuffix(r.Path, "/"), inWorkspace(r.Path)
	r.writable, r.exportable = zones(rules.Files)

	var reply guest.Reply
	user, err := findAllowedAccount(r.User, rules)
	if op := fileOps[r.Op]; op == nil {
		err = errors.New("this agent does not know that operation")
	} else if err == nil {
		err = explainFile(r.Path, user.act(func() (err error) {
			reply, err = op(r)
			return err
		}))
	}
	_ = r.transfer.SendReply(orRefusal(reply, err)) // or the host reports it as interrupted
}

func describe(path string, info fs.FileInfo) *protocol.FileInfo {
	stat := info.Sys().(*syscall.Stat_t)
	described := &protocol.FileInfo{
		Path: path, Name: filepath.Base(path), Type: protocol.TypeOther, Size: info.Size(),
		Mode: strconv.FormatUint(uint64(stat.Mode&0o7777), 8), UID: int(stat.Uid), GID: int(stat.Gid),
	}
	// JSON has no way to write other years.
	if modified := info.ModTime().UTC(); modified.Year() >= 0 && modified.Year() <= 9999 {
		described.ModifiedAt = modified
	}
	switch {
	case info.Mode().IsRegular():
		described.Type = protocol.TypeFile
	case info.IsDir():
		described.Type = protocol.TypeFolder
	case info.Mode()&fs.ModeSymlink != 0:
		described.Type = protocol.TypeSymlink
	}
	return described
}

func (e entry) describe() (guest.Reply, error) {
	info, err := e.Lstat(e.name)
	if err != nil {
		return guest.Reply{}, err
	}
	described := describe(e.path(), info)
	if described.Type == protocol.TypeSymlink {
		described.Target, err = e.Readlink(e.name)
	}
	return guest.Reply{Info: described}, err
}

// stat is allowed wherever either list is, since an upload's target must be looked at too.
func (r fileRequest) stat() (guest.Reply, error) {
	e, err := locate(r.exportable, r.Path)
	if errors.Is(err, protocol.ErrPathNotAllowed) && r.writable.paths != nil {
		e, err = locate(r.writable, r.Path)
	}
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	return e.describe()
}

func (r fileRequest) list() (guest.Reply, error) {
	const pageText = 256 << 10 // even escaped, it fits one message
	dir, err := openFolder(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer dir.Close()
	listing, err := dir.Open(".")
	if err != nil {
		return guest.Reply{}, err
	}
	defer listing.Close()
	names, err := listing.Readdirnames(-1)
	if err != nil {
		return guest.Reply{}, err
	}
	// The cursor is the last name in quotes, since a name need not be UTF-8.
	after, err := strconv.Unquote(cmp.Or(r.Cursor, `""`))
	if err != nil {
		return guest.Reply{}, protocol.ErrInvalidRequest.Errorf("the cursor is not a next_cursor from an earlier page")
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	slices.Sort(names)
	list, text := &protocol.FileList{Files: []protocol.FileInfo{}}, 0
	for i, name := range names {
		if len(list.Files) == protocol.MaxListedFiles || text > pageText {
			list.NextCursor = strconv.QuoteToASCII(names[i-1])
			break
		}
		reply, err := entry{dir, name}.describe()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return guest.Reply{}, err
		}
		list.Files = append(list.Files, *reply.Info)
		text += len(reply.Info.Path) + len(name) + len(reply.Info.Target)
	}
	return guest.Reply{List: list}, nil
}

func (r fileRequest) mkdir() (guest.Reply, error) {
	if err := makeFolders(r.writable, r.Path, ""); err != nil {
		return guest.Reply{}, err
	}
	h, err := resolveIn(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer h.Close()
	info, err := h.Stat()
	if err == nil && !info.IsDir() {
		err = syscall.EEXIST
	}
	if err == nil && r.Mode != nil {
		if err = unix.Chmod(h.alias(), *r.Mode); err == nil {
			info, err = h.Stat()
		}
	}
	if err != nil {
		return guest.Reply{}, err
	}
	return guest.Reply{Info: describe(h.real, info)}, nil
}

func (r fileRequest) move() (guest.Reply, error) {
	from, err := locate(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer from.Close()
	target := inWorkspace(r.To)
	to, err := locate(r.writable, target)
	if err != nil {
		return guest.Reply{}, explainFile(target, err)
	}
	defer to.Close()
	if r.exportable.touches(to.path()) {
		if err := r.exportable.check(from.path()); err != nil {
			return guest.Reply{}, err
		}
	}
	fromDir, fromErr := from.Open(".")
	toDir, toErr := to.Open(".")
	defer closeAll(fromDir, toDir)
	if err = errors.Join(fromErr, toErr); err == nil {
		err = unix.Renameat(int(fromDir.Fd()), from.name, int(toDir.Fd()), to.name)
	}
	if errors.Is(err, syscall.EXDEV) {
		err = protocol.ErrConflict.Errorf("%q and %q are on different mounts; move it with the command mv", from.path(), to.path())
	}
	if err != nil {
		return guest.Reply{}, err
	}
	return to.describe()
}

func (r fileRequest) remove() (guest.Reply, error) {
	e, err := locate(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	if err = e.Remove(e.name); r.Recursive && os.IsExist(err) {
		err = e.RemoveAll(e.name)
	}
	return guest.Reply{}, err
}
