package envd

import (
	"io/fs"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// metadataPrefix starts the names of the extended attributes that are a file's metadata.
const metadataPrefix = "user.e2b."

// entry describes a file. The type and the mode of a link are those of what it leads to.
type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

const typeFolder = "FILE_TYPE_DIRECTORY"

var (
	entryTypes = map[protocol.FileType]string{
		protocol.TypeFile: "FILE_TYPE_FILE", protocol.TypeFolder: typeFolder, protocol.TypeSymlink: "FILE_TYPE_SYMLINK",
	}
	typeBits = map[protocol.FileType]fs.FileMode{
		protocol.TypeFolder: fs.ModeDir, protocol.TypeSymlink: fs.ModeSymlink, protocol.TypeOther: fs.ModeIrregular,
	}
)

// entryOf needs a file that has its details.
func entryOf(file *protocol.FileInfo) *entry {
	e := &entry{
		Name: file.Name, Type: entryTypes[file.Type], Path: file.Path, Size: file.Size, ModifiedTime: file.ModifiedAt,
		Mode: uint32(file.FileMode().Perm()), Permissions: (file.FileMode() | typeBits[file.Type]).String(),
		Owner: file.Details.Owner, Group: file.Details.Group, Metadata: metadataOf(file.Details.Attributes),
		SymlinkTarget: file.Target, IsSymlink: file.Type == protocol.TypeSymlink,
	}
	if target := file.Details.Resolved; target != nil {
		e.Type, e.SymlinkTarget = entryTypes[target.Type], target.Path
		e.Mode = uint32(protocol.FileInfo{Mode: target.Mode}.FileMode().Perm())
	}
	return e
}

func metadataOf(attributes map[string]string) map[string]string {
	metadata := map[string]string{}
	for name, value := range attributes {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			metadata[key] = value
		}
	}
	return metadata
}
