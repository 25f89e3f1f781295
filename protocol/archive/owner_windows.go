package archive

import (
	"io/fs"
	"os"
)

// KeepOwner reports that it cannot: here a new file takes its rights from its folder.
func KeepOwner(*os.Root, string, fs.FileInfo) bool { return false }
