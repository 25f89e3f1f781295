package hostdisk

import (
	"github.com/dustin/go-humanize"

	"github.com/berth-sh/berth/protocol"
)

// Rule says how much of a disk guests may take.
type Rule struct {
	// Reserve is how many bytes stay free, for saving and deleting.
	Reserve int64
	// SharePercent is how much a tenant may claim of what it holds and what is free above the reserve.
	SharePercent int
}

// space is a disk at one instant, as one tenant meets it.
type space struct {
	free int64
	// held is what the tenant has on it, and claimed that with all that saving its machines would add.
	held, claimed int64
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

// lenient returns the rule for work that may free room, which gets half of what is left beside the share.
func (r Rule) lenient() Rule { return Rule{r.Reserve, (r.SharePercent + 100) / 2} }

// tooFull is the problem of work that needs that many bytes.
func (r Rule) tooFull(free, needed int64) error {
	const advice = "delete sessions, or have its operator make room"
	if free < r.Reserve {
		return protocol.ErrHostDiskFull.Errorf(
			"the vmhost's disk is full: it has %s free, and keeps %s back; %s", size(free), size(r.Reserve), advice)
	}
	return protocol.ErrHostDiskFull.Errorf(
		"the vmhost's disk is too full for the session's %s: it has %s free, and keeps %s back; %s",
		size(needed), size(free), size(r.Reserve), advice)
}

// mayGrow returns why a tenant may take no more.
func (r Rule) mayGrow(s space) error {
	if s.free < r.Reserve {
		return r.tooFull(s.free, 0)
	}
	if share := (s.held + s.free - r.Reserve) / 100 * int64(r.SharePercent); s.claimed > share && r.SharePercent < 100 {
		return protocol.ErrHostDiskFull.Errorf(
			"the tenant needs %s of the vmhost's disk to hold and save its sessions, and its share "+
				"(disk_share_percent) is %s; delete files, sessions or snapshots, or have the operator make room",
			size(s.claimed), size(share))
	}
	return nil
}

// mayRun returns why a guest must stand still. One whose files do not grow does so only when next to nothing is free.
func (r Rule) mayRun(s space, growing bool) error {
	if growing || s.free < r.Reserve/8 {
		return r.mayGrow(s)
	}
	return nil
}
