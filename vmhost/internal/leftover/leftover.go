//go:build linux

// Package leftover keeps track of the folders of machines that have ended with files that the bucket lacks.
// A note in each machine's folder says whose it is, so that the next start finds them however this one ends.
package leftover

import (
	"encoding/json"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

const (
	noteFile = "session.json"
	// draftFile is the note of a machine whose guest has yet to run.
	draftFile = "session.draft"
	// syncedFile says that all of the folder had reached the disk when its machine had ended.
	syncedFile = "synced"
	// unstoredFile says that the record has let the machine go without all of its files.
	unstoredFile = "unstored"
)

// Folder is that of a session's machine.
type Folder struct {
	Dir string `json:"-"`

	Version int    `json:"version"`
	Tenant  string `json:"tenant"`
	ID      string `json:"id"`
	// The rest is as in the session's record when the machine started.
	HostID     string           `json:"owner"`
	Epoch      int64            `json:"epoch"`
	Generation int              `json:"generation"`
	Origin     stored.Origin    `json:"origin"`
	Volumes    []stored.Mounted `json:"volumes,omitempty"`
}

// Draft writes a note for the machine that is about to run as the record says. It counts only after Confirm.
func Draft(dir string, r record.Record) (Folder, error) {
	f := Folder{
		Dir: dir, Version: 1, Tenant: r.Tenant, ID: r.ID,
		HostID: r.HostID, Epoch: r.Epoch, Generation: r.Generation, Origin: r.Origin, Volumes: r.Volumes,
	}
	note, err := json.Marshal(f)
	if err != nil {
		return f, err
	}
	return f, os.WriteFile(f.path(draftFile), note, 0o600)
}

func (f Folder) path(name string) string { return filepath.Join(f.Dir, name) }

// Confirm comes before the guest first runs. It takes no room on the disk.
func (f Folder) Confirm() error { return os.Rename(f.path(draftFile), f.path(noteFile)) }

// Disown comes before the folder is removed, so that a part of it is never taken for the whole.
func (f Folder) Disown() { _ = os.Remove(f.path(noteFile)) }

// Read returns the folder, if it has a note.
func Read(dir string) (f Folder, found bool) {
	f.Dir = dir
	note, err := os.ReadFile(f.path(noteFile))
	return f, err == nil && json.Unmarshal(note, &f) == nil
}

// Sync makes the folder of a machine that has ended outlast a reboot of the host.
func (f Folder) Sync() error {
	dir, err := os.Open(f.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return os.NewSyscallError("syncfs", err)
	}
	if err := os.WriteFile(f.path(syncedFile), nil, 0o600); err != nil {
		return err
	}
	return dir.Sync()
}

// Synced reports whether Sync has succeeded.
func (f Folder) Synced() bool { return f.has(syncedFile) }

// MarkUnstored keeps the folder from being taken for stored once the record no longer names its host.
func (f Folder) MarkUnstored() error {
	if err := os.WriteFile(f.path(unstoredFile), nil, 0o600); err != nil {
		return err
	}
	return f.Sync()
}

func (f Folder) has(name string) bool {
	_, err := os.Stat(f.path(name))
	return err == nil
}

// Fate is what is to become of a folder's files.
type Fate int

// The fates.
const (
	Drop     Fate = iota // they are stored already, or their session is deleted
	GoOnFrom             // no other machine has run the session since
	SetAside             // as a named snapshot
)

// FateUnder returns the fate of the files if their session's record is r.
func (f Folder) FateUnder(r record.Record) Fate {
	seized := r.State == protocol.StateCrashed && r.Reason == protocol.ReasonHostLost && r.LastHostID == f.HostID
	seized = seized && r.Epoch == f.Epoch+1 && r.Generation == f.Generation
	writesVolume := record.Record{Volumes: f.Volumes}.WritesVolume()
	switch {
	case r.State == protocol.StateTerminated && writesVolume && r.Epoch > f.Epoch:
		return SetAside // the volume lives on, without what was last written to it
	case r.State == protocol.StateTerminated:
		return Drop
	case r.Epoch == f.Epoch && r.HostID == f.HostID, seized && r.Files == "":
		return GoOnFrom
	case (r.Epoch == f.Epoch || seized) && !f.has(unstoredFile):
		return Drop
	}
	return SetAside
}
