//go:build unix

package archive

import (
	"io/fs"
	"os"
	"syscall"
)

// KeepOwner gives a file the owner and group of the one that it is to replace, and reports whether it could.
// Only root can give a file away, but others may be able to keep the group.
func KeepOwner(root *os.Root, name string, replaced fs.FileInfo) bool {
	owner := replaced.Sys().(*syscall.Stat_t)
	if root.Lchown(name, int(owner.Uid), int(owner.Gid)) == nil {
		return true
	}
	_ = root.Lchown(name, -1, int(owner.Gid))
	return false
}
