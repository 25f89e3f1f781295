package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// scriptFolder is where a heredoc that starts with "#!" is found while it runs.
const scriptFolder = "/run/heredoc"

// Run is a command.
type Run struct {
	Argv          []string
	Env           map[string]string
	User, Workdir string
	Mounts        []Mount
}

// MountKind says what a [Mount] shows.
type MountKind string

// The kinds of mount.
const (
	Bind   MountKind = "bind"
	Cache  MountKind = "cache"
	Tmpfs  MountKind = "tmpfs"
	Secret MountKind = "secret"
	Script MountKind = "script"
)

// Mount is something that only one command sees.
type Mount struct {
	Kind MountKind
	// Target is absolute. Only a secret that is a variable may have none.
	Target   string
	ReadOnly bool
	// Source is a path in From, which for a bind is the context if it is nil.
	From   *Stage `json:"-"`
	Source string
	// ID names a cache or a secret.
	ID string
	// Env is the variable that holds a secret, if any. A secret that is not Required may be missing.
	Env      string
	Required bool
	Mode     uint16
	UID, GID uint32
	// Bytes bounds a tmpfs, and Text is a script's.
	Bytes int64
	Text  string
}

func (p stagePlanner) run(c *instructions.RunCommand) (*Run, error) {
	if err := c.Expand(p.word); err != nil {
		return nil, err
	}
	config := p.to.Config
	run := &Run{
		Argv: c.CmdLine, Env: maps.Clone(p.to.variables),
		User: cmp.Or(config.User, "root"), Workdir: cmp.Or(config.Workdir, "/"),
	}
	for _, given := range instructions.GetMounts(c) {
		mount, err := p.mount(given)
		if err != nil {
			return nil, err
		}
		run.Mounts = append(run.Mounts, mount)
	}
	if c.PrependShell {
		shell := config.Shell
		if len(shell) == 0 {
			shell = []string{"/bin/sh", "-c"}
		}
		run.Argv = append(slices.Clone(shell), run.shellText(strings.Join(c.CmdLine, " "), c.Files))
	}
	if len(c.CmdLine) == 0 {
		return nil, errors.New("RUN needs a command")
	}
	if err := p.expander.countCopies(len(run.Env) + len(run.Argv)); err != nil {
		return nil, err
	}
	request := protocol.ProcessRequest{Argv: run.Argv}
	return run, request.Validate()
}

// shellText returns what the shell is to run. A lone heredoc is that itself, or else a script to mount.
func (r *Run) shellText(line string, heredocs []instructions.ShellInlineFile) string {
	if len(heredocs) == 0 || parser.MustParseHeredoc(line) == nil {
		for _, heredoc := range heredocs {
			line += "\n" + heredoc.Data + heredoc.Name
		}
		return line
	}
	script := heredocs[0].Data
	if heredocs[0].Chomp {
		script = parser.ChompHeredocContent(script)
	}
	if !strings.HasPrefix(script, "#!") {
		return script
	}
	target := scriptFolder + "/script"
	r.Mounts = append(r.Mounts, Mount{Kind: Script, Target: target, ReadOnly: true, Mode: 0o755, Text: script})
	return target
}

func (p stagePlanner) mount(given *instructions.Mount) (m Mount, err error) {
	m = Mount{
		Kind: MountKind(given.Type), ReadOnly: given.ReadOnly, From: p.filesOf(given.From), Source: given.Source,
		Required: given.Required, Bytes: given.SizeLimit, Mode: 0o755,
	}
	if given.Target != "" || m.Kind != Secret {
		m.Target = p.absolute(given.Target) // none is the working folder
	}
	switch given.Type {
	case instructions.MountTypeSSH:
		return m, errSSH
	case instructions.MountTypeCache:
		m.ID = cmp.Or(given.CacheID, m.Target)
	case instructions.MountTypeSecret:
		m.ID, m.Source, m.Mode = cmp.Or(given.Source, given.CacheID, path.Base(given.Target)), "", 0o400
		if given.Env != nil {
			m.Env = cmp.Or(*given.Env, m.ID)
			err = protocol.CheckSecrets(map[string]protocol.Secret{m.Env: {Value: "a value"}})
		} else if m.Target == "" {
			m.Target = path.Join(guest.SecretsFolder, path.Base(m.ID))
		}
	case instructions.MountTypeBind:
		if m.From == nil {
			err = checkInContext(m.Source)
		}
	case instructions.MountTypeTmpfs:
	}
	if err != nil {
		return m, err
	}
	if m.Target == "/" {
		return m, fmt.Errorf("a mount of type %s needs a target other than /", m.Kind)
	}
	return m, m.takeOwner(given)
}

func (m *Mount) takeOwner(given *instructions.Mount) error {
	mode := *cmp.Or(given.Mode, new(uint64(m.Mode)))
	uid, gid := *cmp.Or(given.UID, new(uint64)), *cmp.Or(given.GID, new(uint64))
	if mode > 0o7777 || max(uid, gid) >= math.MaxUint32 {
		return errors.New("a mount's mode, uid or gid is out of range")
	}
	m.Mode, m.UID, m.GID = uint16(mode), uint32(uid), uint32(gid)
	return nil
}
