// Package process keeps a session's terminals and commands: it starts them in the
// guest, carries their input and output once and in order, and stores them.
package process

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/queue"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/wait"
)

// Limits on a session's processes that no setting changes.
const (
	MaxRunning    = 128
	maxEnded      = 1000
	runningOutput = 256 << 20 // retained by all running streams together
	endedOutput   = 128 << 20 // and by all ended ones
)

// Guest is what a table needs of its session.
type Guest interface {
	guestconn.Waker
	// Hold wakes the session if need be, and keeps it from idling until release is called.
	Hold(ctx context.Context) (release func(), err error)
	// LoadProcesses gives the table its list, without waking the session.
	LoadProcesses(ctx context.Context) error
	// StoreServices follows the start or the kill of a service.
	StoreServices(ctx context.Context)
	// StoreClosedPipe has the next wake, on any host, close the pipe of a process that is stored already.
	StoreClosedPipe(ctx context.Context, id string)
	// State needs the lock.
	State() State
	// Touch says that input has been accepted. It needs the lock.
	Touch()
}

// State is a session as it is while the lock is held.
type State struct {
	Record *record.Record
	// Secrets is nil while it sleeps, and Conn unless its guest runs and can be reached.
	Secrets *secrets.Live
	Conn    *guestconn.Conn
	// Reachable says that what is queued for the guest now will be part of the
	// next snapshot. Serving says that a new request need not wait for a pause either.
	Reachable, Serving bool
	// PutToSleep says that it is paused or pausing on request, or at its awake limit.
	PutToSleep bool
	// Gone is why the session will change no more on this host.
	Gone error
}

// Table is the processes of one session.
type Table struct {
	// Lock is the session's own, so that no input gets in between its decision to pause and the pause.
	Lock        *wait.Monitor
	Guest       Guest
	Audit       *audit.Recorder
	HangTimeout time.Duration

	unsealed atomic.Pointer[chan struct{}] // nil unless the table is sealed; closed when it is no more

	// Guarded by Lock.
	list     *List // nil until loaded
	lastEnd  time.Time
	starting chan struct{} // has an element for each start that the agent is answering; made by takeStartTurn
	line     *queue.Queue  // the starts that wait; made once, by mustWait
}

// Find returns the process with the id, unless generation is neither zero nor the session's.
func (t *Table) Find(ctx context.Context, id string, generation int) (found *Process, err error) {
	err = t.withList(ctx, generation, func() error {
		found = t.list.find(id)
		if found == nil || found.isCell() {
			return protocol.ErrProcessNotFound.Errorf("the session has no process %.80q", id)
		}
		return nil
	})
	return found, err
}

// Records returns every process as the API shows it, oldest first.
func (t *Table) Records(ctx context.Context) (records []protocol.Process, err error) {
	err = t.withList(ctx, 0, func() error {
		records = []protocol.Process{}
		for _, p := range withoutCells(t.list.processes) {
			records = append(records, p.view())
		}
		return nil
	})
	return records, err
}

// withList runs use under the lock, with the list loaded. It refuses what a
// client meant for a machine that has since gone back. Zero is any generation.
func (t *Table) withList(ctx context.Context, generation int, use func() error) error {
	t.Lock.Lock()
	for t.list == nil {
		t.Lock.Unlock()
		if err := t.Guest.LoadProcesses(ctx); err != nil {
			return err
		}
		t.Lock.Lock()
	}
	defer t.Lock.Unlock()
	if current := t.Guest.State().Record.Generation; generation != 0 && generation != current {
		return protocol.ErrGenerationChanged.Errorf(
			"the session is in generation %d, not %d: it was restarted, or restored from an earlier state",
			current, generation)
	}
	return use()
}

// The methods from here on are the session's. They need the lock.

// List returns the table's list, or nil.
func (t *Table) List() *List { return t.list }

// SetList replaces the list. With nil, callers wait for [Guest.LoadProcesses].
func (t *Table) SetList(list *List) { t.list = list }

// Running is what the idle rule knows of a process that runs.
type Running struct {
	Key                  guest.Key
	ID                   string
	Terminal, Background bool
	Cell                 bool
}

// Running returns the processes that run.
func (t *Table) Running() (running []Running) {
	for _, p := range t.list.running() {
		running = append(running, Running{p.key, p.cellID(), p.terminal, p.letsSleep(), p.isCell()})
	}
	return running
}

// Keys returns those of the processes that run, or may again. Their own secrets are kept under these.
func (t *Table) Keys() (keys []guest.Key) {
	for _, p := range t.list.live() {
		keys = append(keys, p.key)
	}
	return keys
}

// AgentKeys returns the agent's names for those of the processes with these keys that run.
func (t *Table) AgentKeys(of []guest.Key) (keys []guest.Key) {
	for _, p := range t.list.running() {
		if slices.Contains(of, p.key) {
			keys = append(keys, p.agentKey())
		}
	}
	return keys
}

// OutputBytes returns how much output the table holds in memory.
func (t *Table) OutputBytes() (total int64) {
	if t.list == nil {
		return 0
	}
	for _, p := range t.list.processes {
		total += p.logs[0].InMemory() + p.logs[1].InMemory()
	}
	return total
}

// LastEnd returns when a process was last seen to end.
func (t *Table) LastEnd() time.Time { return t.lastEnd }

// Follow carries the traffic of every running process over a new connection.
func (t *Table) Follow(c *guestconn.Conn) {
	t.Unseal()
	t.dropInheritedPipes()
	for _, p := range t.list.running() {
		c.Go(func() { p.follow(c) })
	}
}

// Seal comes before the capture of a pause. Output that has crossed the link but is not yet in a log then waits,
// so that no reader gets bytes that the bucket lacks. If the link ends first, the next brings them again.
func (t *Table) Seal() { t.unsealed.Store(new(make(chan struct{}))) }

// Unseal follows a pause that was called off.
func (t *Table) Unseal() {
	if unsealed := t.unsealed.Swap(nil); unsealed != nil {
		close(*unsealed)
	}
}

// EndSpans ends the traces of running processes, whose machine has stopped.
func (t *Table) EndSpans() {
	for _, p := range t.list.running() {
		p.endSpan()
	}
}

// EndAll ends the processes of a machine that is gone, and records that.
func (t *Table) EndAll(status protocol.Status) {
	for _, p := range t.list.running() {
		p.end(status)
		p.recordEnd()
	}
}

// Tidy follows any change to which processes run, or to the limit on their output.
func (t *Table) Tidy() {
	state := t.Guest.State()
	state.Secrets.KeepOnly(t.Keys())
	t.list.bound(int64(state.Record.Limits.OutputBytes))
}

// List is the processes of one generation, oldest first.
type List struct {
	processes []*Process
	lastKey   guest.Key
	// shells has the named shells that have had a command, on this machine or an earlier one, the latest last.
	shells   []string
	contexts []*codeContext // oldest first
}

func (l *List) find(id string) *Process {
	for _, p := range l.processes {
		if p.record.ID == id {
			return p
		}
	}
	return nil
}

func (l *List) usedShell(name string) bool { return slices.Contains(l.shells, name) }

func (l *List) noteShell(name string) {
	if name == "" {
		return
	}
	others := slices.DeleteFunc(l.shells, func(other string) bool { return other == name })
	l.shells = append(others[max(0, len(others)+1-guest.MaxShells):], name)
}

func (l *List) remove(gone *Process) {
	l.processes = slices.DeleteFunc(l.processes, func(p *Process) bool { return p == gone })
}

func (l *List) running() (running []*Process) {
	if l == nil {
		return nil
	}
	for _, p := range l.processes {
		if p.running() {
			running = append(running, p)
		}
	}
	return running
}

// live returns the processes that run, and the services that will on the next machine.
func (l *List) live() []*Process {
	return slices.DeleteFunc(slices.Clone(l.processes), (*Process).over)
}

// bound keeps the list and its output within their limits: running streams
// share their allowance evenly, and the processes that ended first go first.
func (l *List) bound(retain int64) {
	l.processes = slices.DeleteFunc(l.processes, (*Process).spent)
	l.boundCells()
	live := withoutCells(l.live())
	for _, p := range live {
		for _, log := range p.logs {
			log.Retain(min(retain, runningOutput/int64(len(p.logs)*len(live))))
		}
	}
	ended := slices.DeleteFunc(withoutCells(l.processes), func(p *Process) bool { return !p.over() })
	l.boundEnded(ended, maxEnded, endedOutput)
}

func withoutCells(all []*Process) []*Process {
	return slices.DeleteFunc(slices.Clone(all), (*Process).isCell)
}

func (l *List) boundEnded(ended []*Process, most int, mostOutput int64) {
	slices.SortStableFunc(ended, func(a, b *Process) int { return b.record.EndedAt.Compare(a.record.EndedAt) })
	var weight int64
	for i, p := range ended {
		for _, log := range p.logs {
			own := log.Weight()
			weight += own
			if i > 0 && own > 0 && weight > mostOutput {
				log.Discard()
				p.Heads = [2][]byte{}
			}
		}
		if i >= most {
			l.remove(p)
		}
	}
}
