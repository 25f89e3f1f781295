package sshserver

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/sftp"

	"github.com/berth-sh/berth/protocol"
)

// maxPrinted bounds what is taken from a program that is run for SFTP.
const maxPrinted = 2 * protocol.MaxPathBytes

// fileInfo is a guest's file, as package sftp wants it.
type fileInfo struct{ info protocol.FileInfo }

func (i fileInfo) Name() string       { return i.info.Name }
func (i fileInfo) Size() int64        { return i.info.Size }
func (i fileInfo) ModTime() time.Time { return i.info.ModifiedAt }
func (i fileInfo) IsDir() bool        { return i.info.Type == protocol.TypeFolder }
func (i fileInfo) Sys() any           { return nil }
func (i fileInfo) Uid() uint32        { return uint32(i.info.UID) } //nolint:revive // package sftp's spelling
func (i fileInfo) Gid() uint32        { return uint32(i.info.GID) }

var typeBits = map[protocol.FileType]fs.FileMode{
	protocol.TypeFolder: fs.ModeDir, protocol.TypeSymlink: fs.ModeSymlink, protocol.TypeOther: fs.ModeDevice,
}

func (i fileInfo) Mode() fs.FileMode {
	permissions := sftp.FileStat{Mode: modeOf(&i.info)}
	return permissions.FileMode()&^fs.ModeType | typeBits[i.info.Type]
}

func modeOf(info *protocol.FileInfo) uint32 {
	mode, _ := strconv.ParseUint(info.Mode, 8, 12) // the host has checked it
	return uint32(mode)
}

// attributes is what a client wants changed about a file. Nil leaves one as it is.
type attributes struct {
	mode     *uint32
	modified *time.Time
	owner    *[2]uint32 // user and group
}

func (a *attributes) add(flags sftp.FileAttrFlags, values *sftp.FileStat) {
	if flags.Permissions {
		a.mode = new(values.Mode & 0o7777)
	}
	if flags.Acmodtime {
		a.modified = new(values.ModTime())
	}
	if flags.UidGid {
		a.owner = &[2]uint32{values.UID, values.GID}
	}
}

// setAttributes changes a file at once or, if it is being uploaded, as that ends.
func (f *files) setAttributes(r *sftp.Request) error {
	flags, values := r.AttrFlags(), r.Attributes()
	if values == nil {
		return errors.New("the attributes are cut short")
	}
	name, u := f.resolve(r.Filepath)
	if u != nil {
		return u.set(flags, values)
	}
	if flags.Size {
		u, err := f.openUpload(&sftp.Request{Filepath: name}, sftp.FileOpenFlags{Write: true}, 0)
		if err != nil {
			return err
		}
		defer u.discard()
		if err := u.set(flags, values); err != nil {
			return err
		}
		return u.finish()
	}
	info, err := f.stat(name)
	if err != nil {
		return err
	}
	var wanted attributes
	wanted.add(flags, values)
	return f.apply(info, wanted)
}

// apply gives a file, whose path has no links, the attributes that it lacks. No file route can,
// so it runs a program, and must itself keep to the policy.
func (f *files) apply(info *protocol.FileInfo, wanted attributes) error {
	var programs [][]string
	if owner := wanted.owner; owner != nil && *owner != [2]uint32{uint32(info.UID), uint32(info.GID)} {
		programs = append(programs, []string{"chown", fmt.Sprintf("%d:%d", owner[0], owner[1])})
	}
	if at := wanted.modified; at != nil && !at.Equal(info.ModifiedAt) {
		programs = append(programs, []string{"touch", "-c", "-m", "-t", at.UTC().Format("200601021504.05")})
	}
	if mode := wanted.mode; mode != nil && *mode != modeOf(info) {
		// With fewer than five digits, chmod leaves a folder's setgid bit.
		programs = append(programs, []string{"chmod", fmt.Sprintf("%05o", *mode)})
	}
	holds := func(folder string) bool {
		return strings.HasPrefix(info.Path+"/", strings.TrimSuffix(path.Clean(folder), "/")+"/")
	}
	if programs != nil && f.writable != nil && !slices.ContainsFunc(f.writable, holds) {
		return protocol.ErrPathNotAllowed.Errorf("%q is outside the session's files.writable", info.Path)
	}
	for _, argv := range programs {
		if _, err := f.run(append(argv, "--", info.Path)...); err != nil {
			return err
		}
	}
	return nil
}

// run returns what a program prints, or fails with that.
func (f *files) run(argv ...string) (string, error) {
	command, err := f.Start(f.ctx, Spec{argv: argv, Env: map[string]string{"TZ": "UTC0"}})
	if err != nil {
		return "", err
	}
	defer command.Close(f.ctx)
	var printed shortText
	process, err := command.Copy(f.ctx, &printed, &printed)
	if err != nil {
		return "", err
	}
	if process.ExitCode == nil || *process.ExitCode != 0 {
		return "", fmt.Errorf("%s failed: %s", argv[0], strings.TrimSpace(printed.String()))
	}
	return printed.String(), nil
}

// shortText keeps the start of what is written to it.
type shortText struct{ strings.Builder }

func (t *shortText) Write(data []byte) (int, error) {
	t.Builder.Write(data[:min(len(data), maxPrinted-t.Len())])
	return len(data), nil
}
