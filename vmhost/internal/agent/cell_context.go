//go:build linux

package agent

import (
	"errors"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/agent/kernels"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// codeContext is where cells run, one at a time. While one does, all but kernel, last and jobs are that cell's.
type codeContext struct {
	kernel *kernel // nil for bash
	shells shells  // of bash: one
	last   *cell
	jobs   []Tree            // of bash: what its cells have left running
	env    map[string]string // the session's variables, as the last cell had them
	count  int
	lost   bool // it has lost its variables, and no cell has said so

	pagedIn bool // of the spare
}

// prepareCell starts the program that is to run the cell, unless that runs already. It needs the agent's lock.
func (a *Agent) prepareCell(request guest.Start, c *cell) (cellRun, error) {
	key := request.Cell.Context
	if old := a.contexts[key]; old != nil && old.busy() { // the host has given up on that cell
		a.endContext(key)
	}
	in := a.contexts[key]
	if in == nil {
		in = &codeContext{lost: request.Cell.Used}
	}
	prepare := a.prepareKernelCell
	if request.Cell.Language == protocol.Bash {
		prepare = a.prepareShellCell
	}
	ready, err := prepare(request, in)
	if errors.Is(err, protocol.ErrProgramNotFound) {
		needs := "bash"
		if program, found := kernels.Programs[request.Cell.Language]; found {
			needs = program.Needs
		}
		missing, language := protocol.AsProblem(err).Detail, request.Cell.Language
		err = protocol.ErrLanguageUnavailable.Errorf("%s; for %s cells, install %s", missing, language, needs)
	}
	if err != nil {
		return ready, err
	}
	in.last = c
	if request.Cell.Spare {
		a.spare = in
	} else {
		a.contexts[key] = in
	}
	return ready, nil
}

func (in *codeContext) busy() bool {
	select {
	case <-in.last.ended:
		return false
	default:
		return true
	}
}

// endContext needs the agent's lock.
func (a *Agent) endContext(key guest.Key) {
	if in := a.contexts[key]; in != nil {
		in.last.Tree.Kill()
		for _, job := range in.jobs {
			job.Kill()
		}
		delete(a.contexts, key)
	}
}

// changes returns what makes one set of variables into another. Nil removes one.
func changes(from, to map[string]string) map[string]*string {
	changed := map[string]*string{}
	for name := range from {
		if _, stays := to[name]; !stays {
			changed[name] = nil
		}
	}
	for name, value := range to {
		if old, had := from[name]; !had || old != value {
			changed[name] = &value
		}
	}
	return changed
}

// begin reports that a cell's code is about to run, and returns its number. One that is empty has none.
func (in *codeContext) begin(request guest.Start, c *cell) int {
	if request.Command == "" || request.Cell.Spare {
		return 0
	}
	in.count++
	c.reporter.report(guest.CellReport{Begun: &guest.CellBegun{Count: in.count, Restarted: in.lost}})
	in.lost = false
	return in.count
}
