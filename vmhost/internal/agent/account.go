//go:build linux

package agent

import (
	"cmp"
	"errors"
	"path/filepath"
	"runtime"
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

// findAccount looks a user up as [guest.FindAccount] does. Package os/user does not report shells.
func findAccount(user string) (account, error) { return findAllowedAccount(user, guest.Rules{}) }

func findAllowedAccount(user string, rules guest.Rules) (account, error) {
	user = cmp.Or(user, defaults.User)
	found, err := guest.FindAccount(user, readPlain("/etc/passwd"), readPlain("/etc/group"))
	switch {
	case err != nil:
		return account{}, err
	case rules.NoRoot && found.UID == 0:
		return account{}, protocol.ErrPermissionDenied.Errorf("the session was created with sudo set to false, so nothing runs as root")
	case rules.NoRoot && !found.Listed && user != defaults.User:
		return account{}, protocol.ErrPermissionDenied.Errorf("the session was created with sudo set to false, so a user must be in /etc/passwd, and keeps its own group")
	}
	return account{
		name: found.Name, home: found.Home, shell: usableShell(found.Shell),
		credential: syscall.Credential{Uid: found.UID, Gid: found.GID, Groups: found.Groups},
	}, nil
}

// usableShell gives a terminal to the accounts of images, which often have no shell or one that refuses.
func usableShell(listed string) string {
	if name := filepath.Base(listed); name == "nologin" || name == "false" {
		listed = ""
	}
	if found := ifExists(listed); found != "" {
		return found
	}
	return cmp.Or(ifExists("/bin/bash"), "/bin/sh")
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
