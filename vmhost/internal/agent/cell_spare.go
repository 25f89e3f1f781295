//go:build linux

package agent

import (
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/agent/kernels"
)

// pageInPatience is how long a hello waits for [Agent.pageInSpare]. After that only a cell does.
const pageInPatience = 100 * time.Millisecond

// pageInSpare has the spare kernel run a cell that does nothing, once in each clone of its base. A restore maps
// none of its pages, and faulting them in takes longer than a small cell does.
func (a *Agent) pageInSpare() {
	a.mu.Lock()
	spare := a.spare
	if spare == nil || spare.busy() || spare.pagedIn || spare.kernel.dead() {
		a.mu.Unlock()
		return
	}
	spare.pagedIn = true
	k, done := spare.kernel, make(chan struct{})
	k.started = done
	a.mu.Unlock()
	go func() {
		defer close(done)
		request := kernels.Request{Code: "display(0)", Env: map[string]*string{}}
		_, _ = k.exchange(request, &reporter{to: io.Discard}) // a cell finds out if it has died
	}()
	select {
	case <-done:
	case <-time.After(pageInPatience):
	}
}

// endSpare needs the agent's lock.
func (a *Agent) endSpare() {
	if a.spare != nil {
		a.spare.last.Tree.Kill()
		a.spare = nil
	}
}

// startupVariables start the names of those that Python and its libraries read only once.
var startupVariables = []string{
	"PATH", "HOME", "TZ", "TMPDIR", "LANG", "LC_", "LD_", "PYTHON", "VIRTUAL_ENV", "MPL", "MATPLOTLIB", "XDG_",
	"OMP_", "OPENBLAS_", "MKL_", "NPY_", "NUMPY_", "PANDAS_",
}

// takeSpare returns the kernel that the base has warmed, if it is as good as a new one. It needs the agent's lock.
func (a *Agent) takeSpare(l *launch) *codeContext {
	spare := a.spare
	if spare == nil || spare.busy() || spare.kernel.dead() || spare.kernel.user != l.User.UID {
		return nil
	}
	for name := range changes(spare.env, l.env) {
		if slices.ContainsFunc(startupVariables, func(start string) bool { return strings.HasPrefix(name, start) }) {
			a.endSpare()
			return nil
		}
	}
	mayEnter := func() error {
		_, err := os.Stat(l.cwd + "/.")
		return err
	}
	if a.system.As(l.User, mayEnter) != nil {
		return nil
	}
	a.spare = nil
	return spare
}
