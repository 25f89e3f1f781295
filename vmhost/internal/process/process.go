package process

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/stream"
	"github.com/berth-sh/berth/vmhost/internal/wait"
)

// Streams names a process's logs, in order.
var Streams = [2]protocol.Stream{protocol.Stdout, protocol.Stderr}

// Process is a terminal or a command.
type Process struct {
	// Fixed at construction.
	table    *Table
	mu       *wait.Monitor // the table's
	key      guest.Key
	terminal bool
	logs     [2]*stream.Log
	news     chan struct{} // there is something to tell the agent
	killed   chan struct{} // Ending has been set

	private    bool          // a command whose output only its pipe's owner gets
	pipeClosed chan struct{} // Pipe.Closed has been set

	// How long the agent has left the start and the kill unanswered, over all links. Owned by follow.
	startWaited, killWaited time.Duration

	// logging is held while output goes into the logs, and comes before mu. Covered, Origin and Adopting
	// change only under both.
	logging sync.Mutex

	// Guarded by mu.
	record protocol.Process
	progress
	followedAt time.Time     // zero unless a link carries it; Ran lacks the time since
	span       func(error)   // nil unless it was started here and has not been seen to end or sleep
	refusal    error         // why it never started
	room       chan struct{} // closed when the guest takes input; nil unless a writer waits
	owners     int           // attachments of the pipe's owner
}

func (t *Table) newProcess(key guest.Key, record protocol.Process, progress progress, logs [2]*stream.Log) *Process {
	return &Process{
		table: t, mu: t.Lock, key: key, terminal: logs[0].Size() != nil, logs: logs, record: record, progress: progress,
		news: make(chan struct{}, 1), killed: make(chan struct{}, 1),
		private: progress.Pipe.Writer != "" && logs[0].Size() == nil, pipeClosed: make(chan struct{}, 1),
	}
}

// Record returns the process as the API shows it.
func (p *Process) Record() protocol.Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.view()
}

func (p *Process) view() protocol.Process {
	view := p.record
	view.Generation = p.table.Guest.State().Record.Generation
	view.PTY = p.logs[0].Size()
	view.StdoutBytes, view.StderrBytes = p.logs[0].End(), p.logs[1].End()
	return view
}

// IsTerminal reports whether the process has a PTY.
func (p *Process) IsTerminal() bool { return p.terminal }

// Logs returns the process's output, in the order of [Streams]. A piped command shows none: see [Process.Own].
func (p *Process) Logs() [2]*stream.Log {
	if p.private {
		return [2]*stream.Log{stream.NewLog(nil, 0), stream.NewLog(nil, 0)}
	}
	return p.logs
}

// Ended reports whether the process has ended. Its logs are then complete.
func (p *Process) Ended() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.running()
}

func (p *Process) running() bool { return p.record.Status == protocol.StatusRunning }

// over reports whether the process has ended for good. A service that was lost with its machine has not.
func (p *Process) over() bool { return !p.running() && p.Service == nil }

// agentKey is the agent's name for the current run.
func (p *Process) agentKey() guest.Key { return p.key.Run(p.Run) }

// end records an ending that did not come from the guest, after which output may be missing.
func (p *Process) end(status protocol.Status) {
	p.record.Status = status
	p.record.Partial = true
	p.record.EndedAt = time.Now().UTC()
	p.record.RestartAt = time.Time{}
	p.Start, p.Input.Data = nil, nil
	if status != protocol.StatusLost || p.Ending != "" {
		p.Service = nil
	}
	for i, log := range p.logs {
		if log.Weight() >= log.End() {
			p.Heads[i] = nil // the log has it
		}
	}
}

func (p *Process) statusOf(exit guest.Exit) protocol.Status {
	switch {
	case p.Ending != "" && exit.Signal == "KILL":
		return p.Ending
	case exit.OutOfCPU:
		return protocol.StatusCPULimit
	case exit.OutOfMemory:
		return protocol.StatusOutOfMemory
	case exit.Signal != "":
		return protocol.StatusSignaled
	}
	return protocol.StatusExited
}

func (p *Process) exited(exit guest.Exit) {
	status := p.statusOf(exit)
	p.end(status)
	p.record.Partial = status != protocol.StatusExited && status != protocol.StatusSignaled
	p.record.Signal = exit.Signal
	if exit.Signal == "" {
		p.record.ExitCode = &exit.Code
	}
	p.record.CPUSeconds, p.record.PeakMemoryBytes = exit.CPU.Seconds(), exit.PeakMemory
}

func (p *Process) endSpan() {
	if p.span != nil {
		p.span(p.refusal)
		p.span = nil
	}
}

func (p *Process) recordEnd() {
	p.endSpan()
	if p.isCell() {
		p.recordCellEnd()
		return
	}
	r := p.record
	p.table.Audit.RecordOwn(protocol.AuditEvent{
		Kind: protocol.AuditEnded, Process: r.ID, Status: r.Status, ExitCode: r.ExitCode, Detail: r.Signal,
	})
}

// retire follows the end of a process whose session runs on.
func (p *Process) retire() {
	p.recordEnd()
	p.table.lastEnd = time.Now()
	p.table.Tidy()
}

func (p *Process) endedProblem() error {
	return protocol.ErrProcessEnded.Errorf("process %q has ended (%s)", p.record.ID, p.record.Status)
}

// await keeps the session awake until done, which runs under the lock, reports true.
func (t *Table) await(ctx context.Context, done func(State) bool) error {
	var release func()
	defer func() {
		if release != nil {
			release()
		}
	}()
	for {
		t.Lock.Lock()
		state := t.Guest.State()
		finished := done(state)
		changed := t.Lock.Changed()
		t.Lock.Unlock()
		if finished {
			return nil
		}
		if release != nil && state.Conn != nil {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if release != nil {
			release()
		}
		var err error
		if release, err = t.Guest.Hold(ctx); err != nil {
			return err
		}
	}
}

// current returns p or, if p is a service that a wake has put on a new machine, what goes on in its place.
func (p *Process) current() *Process {
	if p.Service == nil || p.table.list == nil {
		return p
	}
	return cmp.Or(p.table.list.find(p.record.ID), p)
}

// Kill ends the process and all its descendants, waits for that, and returns its record.
// Of one that has ended, it closes the pipe.
func (p *Process) Kill(ctx context.Context) (record protocol.Process, err error) {
	if p.Ended() {
		p.ClosePipe(ctx)
	}
	var wasService bool
	err = p.table.await(ctx, func(state State) bool {
		target := p.current()
		wasService = wasService || target.Service != nil
		switch {
		case !state.Reachable:
		case target.running():
			target.kill(protocol.StatusKilled)
		default:
			target.Service = nil
		}
		record = target.view()
		return target.over()
	})
	if err == nil && wasService {
		p.table.Guest.StoreServices(ctx)
	}
	return record, err
}

func (p *Process) kill(status protocol.Status) {
	if p.Ending == "" {
		p.Ending = status
		stream.Signal(p.news)
		stream.Signal(p.killed)
	}
}

// Signal delivers a signal at most once.
func (p *Process) Signal(ctx context.Context, signal string) error {
	name, err := protocol.ParseSignal(signal)
	if err != nil {
		return err
	}
	if p.Ended() {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.endedProblem()
	}
	return p.table.Guest.WithLink(ctx, func(link *guest.Link) error {
		p.mu.Lock()
		key := p.current().agentKey()
		p.mu.Unlock()
		ctx, cancel := link.Within(ctx, p.table.HangTimeout, guest.ErrLinkLost)
		defer cancel()
		_, err := link.Call(ctx, guest.Request{Signal: &guest.Signal{Key: key, Name: name}})
		return err
	})
}
