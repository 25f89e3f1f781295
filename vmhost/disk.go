//go:build linux

package vmhost

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/hostdisk"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// diskGuard watches the file system of the machines. A tenant's part of a folder bucket there counts as its own.
func diskGuard(config Config, env Environment, home *home) *hostdisk.Guard {
	guard := &hostdisk.Guard{
		Rule: hostdisk.Rule{Reserve: int64(config.DiskReserveMiB) << 20, SharePercent: config.DiskSharePercent},
		Dir:  home.machines, Ballast: filepath.Join(filepath.Dir(home.machines), "ballast"), Log: env.Log,
	}
	if folder, ok := bucket.FolderOf(bucketURL(config, env.Data)); ok && sameFileSystem(folder, home.machines) {
		guard.Stored = func(tenant string) int64 { return sparse.Allocated(filepath.Join(folder, "tenants", tenant)) }
	}
	return guard
}

func sameFileSystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}
