package guest

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

const (
	// DefaultsFile is where an initramfs has its image's [Defaults], unless those are [BuiltIn].
	DefaultsFile = "defaults.json"
	// Workspace exists in every image.
	Workspace = "/workspace"
	// SystemPath is searched for programs unless an image says otherwise.
	SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Defaults is what a process or a file request gets unless it asks otherwise.
type Defaults struct {
	User    string            `json:"user"`
	Workdir string            `json:"workdir"`
	Env     map[string]string `json:"env,omitempty"`
	// ChoseWorkspace says that the image's workdir is [Workspace] because it asked for that.
	ChoseWorkspace bool `json:"chose_workspace,omitempty"`
}

// HasOwnWorkdir reports whether the image chose its workdir.
func (d Defaults) HasOwnWorkdir() bool { return d.Workdir != Workspace || d.ChoseWorkspace }

// ChooseWorkdir sets the workdir, unless folder is empty.
func (d *Defaults) ChooseWorkdir(folder string) {
	if folder != "" {
		d.Workdir = path.Clean("/" + folder)
		d.ChoseWorkspace = d.Workdir == Workspace
	}
}

// BuiltIn returns the defaults of the built-in template.
func BuiltIn() Defaults { return Defaults{User: "user", Workdir: Workspace} }

// Account is a user of a guest.
type Account struct {
	Name, Home, Shell string
	UID, GID          uint32
	Groups            []uint32
	// Listed is true if the guest's own files give the user these groups.
	Listed bool
}

// FindAccount looks "user" or "user:group" up, each a name or a number, in the text of
// /etc/passwd and /etc/group. As in a container, root and numbers need not be in them.
func FindAccount(spec, passwd, group string) (Account, error) {
	user, wantedGroup, _ := strings.Cut(spec, ":")
	found, ok := findUser(user, passwd)
	if !ok {
		return Account{}, protocol.ErrUserNotFound.Errorf("the guest has no user %q", user)
	}
	gid, known := parseID(wantedGroup)
	for _, row := range rows(group, 4) {
		id, ok := parseID(row[2])
		switch {
		case !ok:
		case wantedGroup == "" && slices.Contains(strings.Split(row[3], ","), found.Name):
			found.Groups = append(found.Groups, id)
		case wantedGroup != "" && !known && row[0] == wantedGroup:
			gid, known = id, true
		}
	}
	switch {
	case known:
		found.Listed = found.Listed && gid == found.GID
		found.GID = gid
	case wantedGroup == "root":
		found.Listed = false
		found.GID = 0
	case wantedGroup != "":
		return Account{}, protocol.ErrUserNotFound.Errorf("the guest has no group %q", wantedGroup)
	}
	return found, nil
}

// NamesByID returns the names in the text of /etc/passwd, which has 7 columns, or of /etc/group, which has 4.
func NamesByID(text string, columns int) map[int]string {
	names := map[int]string{}
	for _, row := range slices.Backward(rows(text, columns)) { // so that the first name wins
		if id, ok := parseID(row[2]); ok {
			names[int(id)] = row[0]
		}
	}
	return names
}

func findUser(user, passwd string) (Account, bool) {
	for _, row := range rows(passwd, 7) {
		uid, uidOK := parseID(row[2])
		gid, gidOK := parseID(row[3])
		if uidOK && gidOK && (row[0] == user || row[2] == user) {
			home := cmp.Or(row[5], "/")
			return Account{Name: row[0], Home: home, Shell: row[6], UID: uid, GID: gid, Listed: true}, true
		}
	}
	if user == "root" || user == "0" {
		return Account{Name: "root", Home: "/"}, true
	}
	uid, ok := parseID(user)
	return Account{Name: user, Home: "/", UID: uid}, ok
}

// parseID refuses the highest number, which system calls read as "leave it unchanged".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}

// rows returns the lines of a colon-separated file that have the right number of columns.
func rows(text string, columns int) (found [][]string) {
	for line := range strings.Lines(text) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) == columns {
			found = append(found, row)
		}
	}
	return found
}
