//go:build linux

package agent

import (
	"cmp"
	"io"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// maxAccountsBytes is how much of /etc/passwd and of /etc/group is searched for names.
const maxAccountsBytes = 4 << 20

// detailer finds the details of the files of one request.
type detailer struct {
	exportable    allowList
	users, groups map[int]string
}

func newDetailer(exportable allowList) *detailer {
	return &detailer{
		exportable: exportable,
		users:      guest.NamesByID(readAccounts("/etc/passwd"), 7),
		groups:     guest.NamesByID(readAccounts("/etc/group"), 4),
	}
}

// readAccounts returns nothing for a file that cannot be read, whose accounts then go by their numbers.
func readAccounts(path string) string {
	h, err := resolve(path)
	if err != nil {
		return ""
	}
	defer h.Close()
	content, err := h.content()
	if err != nil {
		return ""
	}
	defer content.Close()
	text, _ := io.ReadAll(io.NewSectionReader(content, 0, min(content.Size(), maxAccountsBytes)))
	return string(text)
}

// addTo does nothing if d is nil. Of what is not exportable, it tells only the owner and the group.
func (d *detailer) addTo(file *protocol.FileInfo) {
	if d == nil {
		return
	}
	file.Details = &protocol.FileDetails{
		Owner: cmp.Or(d.users[file.UID], strconv.Itoa(file.UID)),
		Group: cmp.Or(d.groups[file.GID], strconv.Itoa(file.GID)),
	}
	h, err := resolveIn(d.exportable, file.Path)
	if err != nil {
		return
	}
	defer h.Close()
	file.Details.Attributes = h.attributes()
	if file.Type != protocol.TypeSymlink {
		return
	}
	if info, err := h.Stat(); err == nil {
		target := describe(h.real, info)
		file.Details.Resolved = &protocol.ResolvedLink{Path: target.Path, Type: target.Type, Mode: target.Mode}
	}
}
