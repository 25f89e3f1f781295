//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	maxShells     = 16384
	maxShellState = 8 << 20
	// maxShellStates bounds them all together. Past it, the shells that were used longest ago are emptied.
	maxShellStates = 32 << 20
)

// shells is the named shells of a machine. Whatever one loses, a command of it is told. The zero value has none.
type shells struct {
	mu     sync.Mutex
	byName map[string]map[string]*namedShell // and then by user
	count  int
	bytes  int
	uses   int64
}

// namedShell is guarded by the lock of its [shells].
type namedShell struct {
	state   shellState
	lastUse int64
	lost    string // why it has no state, until a command has said so
}

// shellCommand is one command's use of a shell.
type shellCommand struct {
	all     *shells
	shell   *namedShell
	from    shellState
	lost    string
	secrets []string
}

// begin finds or makes the request's shell.
func (s *shells) begin(user string, request guest.Start) (*shellCommand, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shell := s.byName[request.Shell][user]
	if shell == nil {
		if s.count >= maxShells {
			return nil, protocol.ErrLimitExceeded.Errorf("the session already has %d named shells", maxShells)
		}
		shell = s.add(user, request)
	}
	s.use(shell)
	return &shellCommand{all: s, shell: shell, from: shell.state, lost: shell.lost, secrets: request.SecretEnv}, nil
}

func (s *shells) add(user string, request guest.Start) *namedShell {
	shell := &namedShell{}
	if s.byName == nil {
		s.byName = map[string]map[string]*namedShell{}
	}
	if s.byName[request.Shell] == nil {
		s.byName[request.Shell] = map[string]*namedShell{}
		if request.ShellUsed {
			shell.lost = "the shell's state went with the session's last machine"
		}
	}
	s.byName[request.Shell][user] = shell
	s.count++
	return shell
}

func (s *shells) use(shell *namedShell) {
	s.uses++
	shell.lastUse = s.uses
}

func (s *shells) set(shell *namedShell, state shellState, lost string) {
	s.bytes += state.bytes() - shell.state.bytes()
	shell.state, shell.lost = state, lost
}

func (s *shells) makeRoom() {
	if s.bytes <= maxShellStates {
		return
	}
	var all []*namedShell
	for _, ofUsers := range s.byName {
		all = slices.AppendSeq(all, maps.Values(ofUsers))
	}
	slices.SortFunc(all, func(a, b *namedShell) int { return cmp.Compare(a.lastUse, b.lastUse) })
	for _, shell := range all {
		if s.bytes > maxShellStates && shell.state != nil {
			s.set(shell, nil, "the shell's state was dropped to make room for newer shells")
		}
	}
}

// keep takes what the command has changed from what its bash wrote, and returns a line if that is not all.
func (c *shellCommand) keep(written io.ReaderAt) (notice string) {
	const most = 2 * maxShellState // with room for the dump that a new shell starts with
	text, _ := io.ReadAll(io.NewSectionReader(written, 0, most))
	dumps, partial := parseDumps(string(text))
	from := c.from
	if from == nil && len(dumps) > 0 {
		from, dumps = dumps[0], dumps[1:]
	}

	s := c.all
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(text) == 0 { // a bash that exits while it reads the state would do so every time
		s.set(c.shell, nil, "")
		return "berth: bash could not read the shell's state, so the command was not run; the shell starts afresh\n"
	}
	if len(dumps) == 0 && len(text) < most {
		return "berth: the shell keeps nothing that this command changed, " +
			"as after exec, or an exit under the command's own EXIT trap\n"
	}
	current := c.shell.state
	if current == nil {
		current = from
	}
	to := partial
	if len(dumps) > 0 {
		to = dumps[0]
	}
	c.keepCovered(from, to)
	next := current.with(from, to)
	if len(dumps) == 0 || next.bytes() > maxShellState {
		next = current.with(shellState{folderKey: from[folderKey]}, shellState{folderKey: to[folderKey]})
		notice = fmt.Sprintf("berth: a shell's state may have %d MiB, so of this command's changes it keeps "+
			"only the folder\n", maxShellState>>20)
	}
	s.set(c.shell, next, "")
	s.use(c.shell)
	s.makeRoom()
	return notice
}

// keepCovered leaves as they were the variables that the command's secrets stood in for.
func (c *shellCommand) keepCovered(from, to shellState) {
	for _, name := range c.secrets {
		if script, had := from[variableKey+name]; had {
			to[variableKey+name] = script
		}
	}
}
