package process

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// A service waits before each new run, twice as long as the last time unless the run between was steady.
const (
	firstRestartDelay   = 250 * time.Millisecond
	longestRestartDelay = 30 * time.Second
	steadyRun           = 10 * time.Second
)

func restartDelay(failures int) time.Duration {
	return min(firstRestartDelay<<min(failures, 16), longestRestartDelay)
}

func (p *Process) restartsAfter(exit guest.Exit) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Service == nil || p.Ending != "" {
		return false
	}
	return p.Service.Restart == protocol.RestartAlways || exit.Code != 0 || exit.Signal != ""
}

// recordRunEnd adds to the audit trail how one run of a service has ended. It needs the lock.
func (p *Process) recordRunEnd(exit guest.Exit) {
	event := protocol.AuditEvent{
		Kind: protocol.AuditEnded, Process: p.record.ID, Status: p.statusOf(exit), Detail: exit.Signal,
	}
	if exit.Signal == "" {
		event.ExitCode = &exit.Code
	}
	p.table.Audit.RecordOwn(event)
}

// planRestart needs the lock.
func (p *Process) planRestart() {
	if p.Ran-p.RanBefore >= steadyRun {
		p.Failures = 0
	}
	p.record.RestartAt = time.Now().Add(restartDelay(p.Failures)).UTC()
	p.Failures++
	p.Run++
	p.record.Restarts++
	p.Start = nil
}

// restartRefused says in the service's own stderr why it did not start, and plans another try.
// It reports false if that is left to the next link.
func (p *Process) restartRefused(c *guestconn.Conn, refusal error) bool {
	why := p.table.Audit.Mask(protocol.AsProblem(refusal).Detail)
	out := p.newOutput(c.Context(), c, 1)
	if !out.lock() {
		return false
	}
	defer p.logging.Unlock()
	out.log(fmt.Appendf(nil, "berth: the service did not start: %s\n", why))
	p.mu.Change(p.planRestart)
	return true
}

// awaitRun waits out a service's delay, if it has one, and reports whether there is a run to follow.
func (p *Process) awaitRun(c *guestconn.Conn) bool {
	p.mu.Lock()
	due, killed := p.record.RestartAt, p.Ending != ""
	p.mu.Unlock()
	if due.IsZero() {
		return true
	}
	if !killed {
		select {
		case <-time.After(min(time.Until(due), longestRestartDelay)): // another host's clock may have set it
		case <-p.killed:
		case <-c.Link.Done():
			return false
		}
	}
	p.logging.Lock()
	defer p.logging.Unlock()
	p.mu.Change(func() {
		killed = p.Ending != ""
		if killed {
			p.end(p.Ending)
			p.retire()
		} else {
			p.beginRun()
		}
	})
	return !killed
}

// beginRun needs the process's logging, and the lock.
func (p *Process) beginRun() {
	for i, log := range p.logs {
		p.Origin[i], p.Acked[i] = log.End(), log.End()
	}
	p.Covered = [2]int{}
	inBase := p.agentKey() == guest.TemplateStartKey
	p.Adopting = [2]bool{inBase, inBase}
	p.RanBefore, p.startWaited = p.Ran, 0
	p.Start = startOf(p.agentKey(), p.table.Guest.State(), *p.Service)
	p.record.RestartAt = time.Time{}
	p.table.Audit.RecordOwn(protocol.AuditEvent{
		Kind: protocol.AuditStarted, Process: p.record.ID, Detail: "service",
		Command: p.record.Command + strings.Join(p.record.Argv, " "),
	})
}

// StartServices has each service of a list that was lost with its machine start on the next link. It needs the lock.
func (l *List) StartServices() {
	for i, p := range l.processes {
		if !p.running() && p.Service != nil && p.key != guest.TemplateStartKey {
			l.processes[i] = p.onNewMachine()
		}
	}
}

// onNewMachine returns a service that is due to start, and that goes on with the output of p.
func (p *Process) onNewMachine() *Process {
	record := p.record
	record.Status, record.Partial, record.EndedAt = protocol.StatusRunning, false, time.Time{}
	record.RestartAt = time.Now().UTC()
	record.Restarts++
	kept := progress{Service: p.Service, Heads: p.Heads, Timeout: p.Timeout, Ran: p.Ran}
	kept.Input.Closed = true
	return p.table.newProcess(p.key, record, kept, p.logs)
}

// AddTemplateStart makes a template's start command a service in the list of a machine that is fresh from its base.
// If the base runs the command already, that is its first run. It needs the lock.
func (t *Table) AddTemplateStart(list *List, command string, limits protocol.Limits) {
	const key = guest.TemplateStartKey
	var p *Process
	i := slices.IndexFunc(list.processes, func(p *Process) bool { return p.key == key })
	if i >= 0 && list.processes[i].Service != nil {
		p = list.processes[i].onNewMachine()
	} else {
		request := protocol.ProcessRequest{Command: command, Restart: protocol.RestartOnFailure}
		now := time.Now().UTC()
		record := protocol.Process{
			ID: protocol.TemplateStartID, Status: protocol.StatusRunning, StartedAt: now,
			Background: true, Restart: request.Restart, RestartAt: now,
		}
		record.Command, _ = abbreviate(command, nil)
		retain := int64(limits.OutputBytes)
		logs := [2]*stream.Log{stream.NewLog(nil, retain), stream.NewLog(nil, retain)}
		p = t.newProcess(key, record, progress{Service: &request, Input: stream.Input{Closed: true}}, logs)
	}
	if i >= 0 {
		list.processes[i] = p
	} else {
		list.processes = append(list.processes, p)
	}
}
