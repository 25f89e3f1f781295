package protocol

import (
	"path"
	"slices"
	"strings"
	"time"
	"unicode"
)

// The limits of volumes.
const (
	MinVolumeMiB      = 16
	DefaultVolumeMiB  = 1 << 10
	MaxVolumeMiB      = 64 << 10
	MaxVolumes        = 1000 // of one tenant
	MaxReadOnlyMounts = 3    // in one session
	MaxWritableMounts = 2
	MaxMountPathBytes = 255
)

// Volume is a disk that outlives sessions.
type Volume struct {
	Name    string `json:"name"`
	SizeMiB int    `json:"size_mib"`
	// Issuer and Subject are who made it.
	Issuer  string `json:"issuer,omitempty"`
	Subject string `json:"subject"`
	// Shared lets every user of the tenant see it and mount it read-only.
	Shared bool `json:"shared"`
	// HeldBy is the session that has it mounted writable, if any.
	HeldBy    string    `json:"held_by,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// UpdatedAt is when its content was last replaced.
	UpdatedAt time.Time `json:"updated_at"`
}

// VolumeList is all the volumes that the caller may see, by name.
type VolumeList struct {
	Volumes []Volume `json:"volumes"`
}

// VolumeRequest makes a volume.
type VolumeRequest struct {
	Name string `json:"name"`
	// SizeMiB is DefaultVolumeMiB if zero.
	SizeMiB int  `json:"size_mib,omitempty"`
	Shared  bool `json:"shared,omitempty"`
}

// Validate returns a problem that names the first thing wrong with r.
func (r VolumeRequest) Validate() error {
	switch {
	case r.SizeMiB > MaxVolumeMiB:
		return ErrLimitExceeded.Errorf("size_mib is %d; the limit is %d", r.SizeMiB, MaxVolumeMiB)
	case r.SizeMiB != 0 && r.SizeMiB < MinVolumeMiB:
		return ErrInvalidRequest.Errorf("size_mib is %d, and must be at least %d", r.SizeMiB, MinVolumeMiB)
	}
	return CheckName("volume", r.Name)
}

// Mount puts a volume in a session, for as long as the session lasts.
type Mount struct {
	Name string `json:"name"`
	// Path is the folder in the guest.
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// No volume goes at or below a system folder, nor in the place of a folder that the system writes to.
var (
	systemFolders = []string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr",
		"/var/lock", "/var/run",
	}
	neededFolders = []string{"/", "/home", "/tmp", "/var"}
)

// CheckMounts returns a problem unless one session can have all these mounts.
func CheckMounts(mounts []Mount) error {
	count := map[bool]int{}
	for _, m := range mounts {
		count[m.ReadOnly]++
	}
	if count[true] > MaxReadOnlyMounts || count[false] > MaxWritableMounts {
		return ErrLimitExceeded.Errorf("a session can mount %d volumes read-only and %d writable, not %d and %d",
			MaxReadOnlyMounts, MaxWritableMounts, count[true], count[false])
	}
	for i, m := range mounts {
		if err := m.validate(); err != nil {
			return err
		}
		for _, earlier := range mounts[:i] {
			if m.Name == earlier.Name {
				return ErrInvalidRequest.Errorf("volume %s is mounted twice", m.Name)
			}
			if atOrBelow(m.Path, earlier.Path) || atOrBelow(earlier.Path, m.Path) {
				return ErrInvalidRequest.Errorf(
					"volumes %s and %s overlap at %q and %q: give each a folder outside the other's",
					earlier.Name, m.Name, earlier.Path, m.Path)
			}
		}
	}
	return nil
}

func (m Mount) validate() error {
	if err := CheckName("volume", m.Name); err != nil {
		return err
	}
	switch {
	case len(m.Path) > MaxMountPathBytes:
		return ErrLimitExceeded.Errorf("the path of volume %s has %d bytes; the limit is %d", m.Name, len(m.Path),
			MaxMountPathBytes)
	case !path.IsAbs(m.Path) || strings.ContainsFunc(m.Path, unicode.IsControl):
		return ErrInvalidRequest.Errorf(
			"the path of volume %s is %q, and must start with '/' and have no control characters", m.Name, m.Path)
	case slices.Contains(neededFolders, path.Clean(m.Path)),
		slices.ContainsFunc(systemFolders, func(folder string) bool { return atOrBelow(m.Path, folder) }):
		return ErrInvalidRequest.Errorf(
			"volume %s cannot go at %q, which the system needs: use a folder such as /data or /workspace/data",
			m.Name, m.Path)
	}
	return nil
}

func atOrBelow(name, folder string) bool {
	return strings.HasPrefix(path.Clean(name)+"/", path.Clean(folder)+"/")
}
