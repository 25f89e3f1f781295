//go:build linux

package agent

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// account is a user of the guest.
type account struct {
	name, home, shell string
	credential        syscall.Credential
}

// findAccount looks a user up by name or number. Package os/user does not report shells.
func findAccount(user string) (account, error) {
	user = cmp.Or(user, defaultUser)
	for _, row := range readTable("/etc/passwd", 7) {
		if row[0] != user && row[2] != user {
			continue
		}
		found := account{name: row[0], home: row[5], shell: cmp.Or(row[6], "/bin/sh")}
		uid, uidErr := strconv.ParseUint(row[2], 10, 32)
		gid, gidErr := strconv.ParseUint(row[3], 10, 32)
		if uidErr != nil || gidErr != nil {
			continue
		}
		found.credential = syscall.Credential{Uid: uint32(uid), Gid: uint32(gid), Groups: groupsOf(found.name)}
		return found, nil
	}
	return account{}, protocol.ErrUserNotFound.Errorf("the guest has no user %q", user)
}

func findAllowedAccount(user string, rules guest.Rules) (account, error) {
	found, err := findAccount(user)
	if err == nil && rules.NoRoot && found.credential.Uid == 0 {
		return account{}, protocol.ErrPermissionDenied.Errorf("the session was created with sudo set to false, so nothing runs as root")
	}
	return found, err
}

// act runs do with the account's permissions on files. do must touch them from its own goroutine only.
func (a account) act(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups := make([]int, len(a.credential.Groups))
	for i, gid := range a.credential.Groups {
		groups[i] = int(gid)
	}
	// These calls change one thread, unlike their twins in package syscall.
	become := func(uid, gid int, groups []int) error {
		return errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
	}
	err := become(int(a.credential.Uid), int(a.credential.Gid), groups)
	if err == nil {
		err = do()
	}
	return cmp.Or(err, become(0, 0, nil))
}

func groupsOf(name string) (groups []uint32) {
	for _, row := range readTable("/etc/group", 4) {
		if gid, err := strconv.ParseUint(row[2], 10, 32); err == nil && slices.Contains(strings.Split(row[3], ","), name) {
			groups = append(groups, uint32(gid))
		}
	}
	return groups
}

// readTable returns the rows of a colon-separated file that have the right number of columns.
func readTable(path string, columns int) (rows [][]string) {
	// Anything but a plain file could block or never end.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 4<<20 {
		return nil
	}
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) == columns {
			rows = append(rows, row)
		}
	}
	return rows
}
