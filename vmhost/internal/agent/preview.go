//go:build linux

package agent

import (
	"fmt"
	"os"
	"strings"

	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// publishPreviewOrigin only logs a failure: root can break the folder, and that must not keep a session from waking.
func publishPreviewOrigin(origin string) {
	if origin == "" {
		return
	}
	if err := writeSessionFile(guest.PreviewOriginFile, origin+"\n"); err != nil {
		fmt.Fprintln(os.Stderr, "berth-agent: write the previews' origin:", err)
	}
}

// writeSessionFile shows a reader the old file or the whole of the new one.
func writeSessionFile(name, text string) error {
	folder, err := os.OpenRoot(guest.SessionFolder)
	if err != nil {
		return err
	}
	defer folder.Close()
	return archive.Replace(folder, name, func(draft string) error {
		return archive.WriteNew(folder, draft, strings.NewReader(text), 0o644)
	})
}
