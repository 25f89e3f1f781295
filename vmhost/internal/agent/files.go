//go:build linux

package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
	locks                *fileLocks
	details              *detailer // nil unless they are asked for
	asFolder             bool      // the path was given with a slash at its end
	listsWritable        bool      // the session's policy has that list, whatever the request narrows
}

func allowLists(policy protocol.FilePolicy) (writable, exportable allowList) {
	return allowList{"files.writable", policy.Writable}, allowList{"files.exportable", policy.Exportable}
}

var fileOps = map[guest.FileOp]func(fileRequest) (guest.Reply, error){
	guest.OpStat: fileRequest.stat, guest.OpList: fileRequest.list, guest.OpMkdir: fileRequest.mkdir,
	guest.OpMove: fileRequest.move, guest.OpRemove: fileRequest.remove,
	guest.OpRead: fileRequest.read, guest.OpPack: fileRequest.pack,
	guest.OpWrite: fileRequest.write, guest.OpUnpack: fileRequest.unpack,
	guest.OpFind: fileRequest.list, guest.OpSearch: fileRequest.search, guest.OpEdit: fileRequest.edit,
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
	if request.Sudo && rules.NoRoot {
		return reply, protocol.ErrPermissionDenied.Errorf("the session was created with sudo set to false")
	}
	r := fileRequest{File: request, transfer: transfer, locks: &a.fileLocks}
	r.asFolder = strings.HasSuffix(request.Path, "/")
	r.Path = a.absolute(r.Path, user)
	r.To = a.absolute(r.To, user)
	r.writable, r.exportable = allowLists(rules.Files)
	r.listsWritable = rules.Files.Writable != nil
	if r.Within != "" {
		r.writable, r.exportable = r.writable.narrow(r.Within), r.exportable.narrow(r.Within)
	}
	err = a.system.As(user, func() error {
		defer limitCapabilities(request.Sudo)()
		if request.WithDetails {
			r.details = newDetailer(r.exportable)
		}
		reply, err = op(r)
		if err == nil && reply.Info != nil {
			r.details.addTo(reply.Info)
		}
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

// absolute returns what a path means to the user. ~ is what its commands have as HOME.
func (a *Agent) absolute(path string, user guest.Account) string {
	if !protocol.StartsAtHome(path) {
		return resolveAgainst(a.defaults.Workdir, path)
	}
	start := guest.Start{User: user.Name}
	if own, err := a.defaultAccount(); err == nil && own.UID == user.UID {
		start.User = "" // the image may name its user otherwise, and give it another HOME
	}
	return filepath.Join("/", a.environment(start, user)["HOME"], path[1:])
}

// fileUser returns as whom the calling thread opens files.
func fileUser() int {
	uid, _ := unix.SetfsuidRetUid(-1)
	return uid
}

// overFiles are the capabilities with which no file's owner or mode is in the way.
const overFiles = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER

// limitCapabilities is for a thread that [System.As] has given to a user. That takes away only root's
// rights over files, and the kernel shows more of /proc for the others. With sudo, it is the other way round.
func limitCapabilities(sudo bool) (restore func()) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if fileUser() == os.Geteuid() || unix.Capget(&header, &held[0]) != nil {
		return func() {}
	}
	limited := held
	limited[0].Effective, limited[1].Effective = 0, 0
	if sudo {
		limited[0].Effective = overFiles & held[0].Permitted
	}
	// Neither call can be refused, since both stay within what the thread is permitted.
	_ = unix.Capset(&header, &limited[0])
	return func() { _ = unix.Capset(&header, &held[0]) }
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
	if errors.Is(err, protocol.ErrPathNotAllowed) && r.listsWritable {
		e, err = locate(r.writable, r.Path)
	}
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	reply, err := e.describe()
	if err == nil && r.WithVersion && reply.Info.Type == protocol.TypeFile {
		reply.Info.Version, err = r.versionOf(e)
	}
	return reply, err
}

// mkdir gives the mode only to a folder that it has made.
func (r fileRequest) mkdir() (guest.Reply, error) {
	made, err := makeFolders(r.writable, r.Path, "")
	if err != nil {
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
	if made && r.Mode != nil {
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
