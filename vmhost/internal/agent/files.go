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
	writable, exportable allowList
	asFolder             bool // the path was given with a slash at its end
}

func allowLists(policy protocol.FilePolicy) (writable, exportable allowList) {
	return allowList{"files.writable", policy.Writable}, allowList{"files.exportable", policy.Exportable}
}

var fileOps = map[guest.FileOp]func(fileRequest) (guest.Reply, error){
	guest.OpStat: fileRequest.stat, guest.OpList: fileRequest.list, guest.OpMkdir: fileRequest.mkdir,
	guest.OpMove: fileRequest.move, guest.OpRemove: fileRequest.remove,
	guest.OpRead: fileRequest.read, guest.OpPack: fileRequest.pack,
	guest.OpWrite: fileRequest.write, guest.OpUnpack: fileRequest.unpack,
}

func (a *Agent) file(request guest.File, transfer *guest.Transfer) (reply guest.Reply, err error) {
	op := fileOps[request.Op]
	if op == nil {
		return reply, errors.New("this agent does not know that operation")
	}
	a.mu.Lock()
	rules := a.rules
	a.mu.Unlock()
	user, err := a.allowedAccount(request.User, rules)
	if err != nil {
		return reply, err
	}
	r := fileRequest{File: request, transfer: transfer, asFolder: strings.HasSuffix(request.Path, "/")}
	r.Path = resolveAgainst(a.defaults.Workdir, r.Path)
	r.To = resolveAgainst(a.defaults.Workdir, r.To)
	r.writable, r.exportable = allowLists(rules.Files)
	err = a.system.As(user, func() error {
		reply, err = op(r)
		return err
	})
	if r.Op.Changes() {
		a.requested.Add(1)
	}
	if err == nil {
		err = makeDurable(r.File, reply)
	}
	return reply, explainFile(r.Path, err)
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
	list := &protocol.FileList{Files: []protocol.FileInfo{}}
	var text int
	for i, name := range names {
		if len(list.Files) == protocol.MaxListedFiles || text > pageText {
			list.NextCursor = strconv.QuoteToASCII(names[i-1])
			break
		}
		reply, err := entry{dir, name}.describe()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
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
	if info, err := h.Stat(); err == nil && !info.IsDir() {
		return guest.Reply{}, syscall.EEXIST
	}
	if r.Mode != nil {
		if err := unix.Chmod(h.alias(), *r.Mode); err != nil {
			return guest.Reply{}, err
		}
	}
	info, err := h.Stat()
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
	to, err := locate(r.writable, r.To)
	if err != nil {
		return guest.Reply{}, explainFile(r.To, err)
	}
	defer to.Close()
	if r.exportable.touches(to.path()) {
		if err := r.exportable.check(from.path()); err != nil {
			return guest.Reply{}, err
		}
	}
	if err := from.moveTo(to); err != nil {
		return guest.Reply{}, err
	}
	return to.describe()
}

func (e entry) moveTo(to entry) error {
	fromDir, err := e.Open(".")
	if err != nil {
		return err
	}
	defer fromDir.Close()
	toDir, err := to.Open(".")
	if err != nil {
		return err
	}
	defer toDir.Close()
	err = unix.Renameat(int(fromDir.Fd()), e.name, int(toDir.Fd()), to.name)
	if errors.Is(err, syscall.EXDEV) {
		const advice = "%q and %q are on different mounts; move it with the command mv"
		return protocol.ErrConflict.Errorf(advice, e.path(), to.path())
	}
	return err
}

func (r fileRequest) remove() (guest.Reply, error) {
	e, err := locate(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	err = e.Remove(e.name)
	if r.Recursive && os.IsExist(err) {
		err = e.RemoveAll(e.name)
	}
	return guest.Reply{}, err
}
