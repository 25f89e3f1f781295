package protocol

import (
	"path"
	"strings"
	"time"
)

// FileType is what kind of thing a path names.
type FileType string

// The types of file.
const (
	TypeFile    FileType = "file"
	TypeFolder  FileType = "folder"
	TypeSymlink FileType = "symlink"
	TypeOther   FileType = "other" // a device, a socket or a named pipe
)

// FileInfo describes one file in the guest.
type FileInfo struct {
	// Path is absolute, with the symbolic links of its folders resolved.
	Path string   `json:"path"`
	Name string   `json:"name"`
	Type FileType `json:"type"`
	Size int64    `json:"size"`
	// Mode is in octal, such as "755".
	Mode       string    `json:"mode"`
	UID        int       `json:"uid"`
	GID        int       `json:"gid"`
	ModifiedAt time.Time `json:"modified_at"`
	// Target is where a symbolic link points.
	Target string `json:"target,omitempty"`
	// Version is the SHA-256 of the content, in hex. It is set after an upload or an edit, or if it was asked for.
	Version string `json:"version,omitempty"`
	// Details is set only if it was asked for.
	Details *FileDetails `json:"details,omitempty"`
}

// FileList is one page of a folder, in order of name. What a folder in it holds comes straight after that folder.
type FileList struct {
	Files []FileInfo `json:"files"`
	// NextCursor is empty on the last page. Any other may be short or empty, if its time ran out.
	NextCursor string `json:"next_cursor,omitempty"`
	SkippedFiles
}

// FileModeHeader gives a downloaded file's mode, in octal.
const FileModeHeader = "Berth-File-Mode"

// FilePolicy narrows what the file routes reach, whatever symbolic links and
// ".." a path goes through. It does not bind commands. A nil list is everywhere,
// and an empty one nowhere.
type FilePolicy struct {
	// Writable lists the folders and files that may be uploaded to, made, moved and removed.
	Writable []string `json:"writable,omitzero"`
	// Exportable lists those that may be downloaded, listed and watched.
	Exportable []string `json:"exportable,omitzero"`
}

// Validate returns a problem that names the first thing wrong with p.
func (p FilePolicy) Validate() error {
	for name, paths := range map[string][]string{"files.writable": p.Writable, "files.exportable": p.Exportable} {
		if len(paths) > MaxPolicyPaths {
			return ErrLimitExceeded.Errorf("%s has %d paths; the limit is %d", name, len(paths), MaxPolicyPaths)
		}
		for _, one := range paths {
			if err := CheckPath(name, one); err != nil {
				return err
			}
			if !path.IsAbs(one) {
				return ErrInvalidRequest.Errorf("%s must hold absolute paths, not %.200q", name, one)
			}
		}
	}
	return nil
}

// CheckPath returns a problem that calls the path what, unless a file could have it.
// A relative path starts from /workspace, and ~ is the user's home.
func CheckPath(what, path string) error {
	switch {
	case path == "":
		return ErrInvalidRequest.Errorf("%s is missing", what)
	case len(path) >= MaxPathBytes:
		return ErrLimitExceeded.Errorf("%s has %d bytes; it must have fewer than %d", what, len(path), MaxPathBytes)
	case strings.ContainsRune(path, 0):
		return ErrInvalidRequest.Errorf("%s cannot contain a NUL byte", what)
	}
	return nil
}

// StartsAtHome reports whether path is ~ or lies below it. Any other name may begin with that sign.
func StartsAtHome(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }
