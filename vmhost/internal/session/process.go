//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// Streams names a process's logs, in order.
var Streams = [2]protocol.Stream{protocol.Stdout, protocol.Stderr}

// Process is a terminal or a command.
type Process struct {
	// Fixed at construction.
	session  *Session
	key      guest.Key
	terminal bool
	logs     [2]*stream.Log
	poke     chan struct{} // there is something to tell the agent
	killed   chan struct{} // Ending has been set

	// How long the agent has left the start and the kill unanswered, over all links. Owned by follow.
	startWaited, killWaited time.Duration

	// Guarded by the session's lock.
	record protocol.Process
	progress
	endSpan func(error)   // nil unless it was started here and has not been seen to end or sleep
	refusal error         // why it never started
	room    chan struct{} // closed when the guest takes input; nil unless a writer waits
}

func (s *Session) newProcess(key guest.Key, record protocol.Process, progress progress) *Process {
	return &Process{session: s, key: key, record: record, progress: progress, poke: make(chan struct{}, 1), killed: make(chan struct{}, 1)}
}

// Process returns the process with the id, unless generation is neither zero nor the session's.
func (s *Session) Process(ctx context.Context, id string, generation int) (found *Process, err error) {
	err = s.withTable(ctx, func(t *table) error {
		if err := s.checkGeneration(generation); err != nil {
			return err
		}
		if found = t.find(id); found == nil {
			return protocol.ErrProcessNotFound.Errorf("the session has no process %.80q", id)
		}
		return nil
	})
	return found, err
}

// Processes returns the record of every process, oldest first.
func (s *Session) Processes(ctx context.Context) (records []protocol.Process, err error) {
	err = s.withTable(ctx, func(t *table) error {
		records = make([]protocol.Process, len(t.processes))
		for i, p := range t.processes {
			records[i] = p.view()
		}
		return nil
	})
	return records, err
}

// Record returns the process as the API shows it.
func (p *Process) Record() protocol.Process {
	p.session.mu.Lock()
	defer p.session.mu.Unlock()
	return p.view()
}

func (p *Process) view() protocol.Process {
	view := p.record
	view.Generation, view.PTY = p.session.record.Generation, p.logs[0].Size()
	view.StdoutBytes, view.StderrBytes = p.logs[0].End(), p.logs[1].End()
	return view
}

// IsTerminal reports whether the process has a PTY.
func (p *Process) IsTerminal() bool { return p.terminal }

// Logs returns the process's output, in the order of [Streams].
func (p *Process) Logs() [2]*stream.Log { return p.logs }

// Ended reports whether the process has ended. Its logs are then complete.
func (p *Process) Ended() bool {
	p.session.mu.Lock()
	defer p.session.mu.Unlock()
	return !p.running()
}

func (p *Process) running() bool { return p.record.Status == protocol.StatusRunning }

// end records an ending that did not come from the guest, after which output may be missing.
func (p *Process) end(status protocol.Status) {
	p.record.Status, p.record.Partial, p.record.EndedAt = status, true, time.Now().UTC()
	p.Start, p.Input.Data = nil, nil
	for i, log := range p.logs {
		if log.Weight() >= log.End() {
			p.Heads[i] = nil // the log has it
		}
	}
}

// asLost returns the process as it is without its machine. It needs the session's lock.
func (p *Process) asLost() *Process {
	if !p.running() {
		return p
	}
	lost := p.session.newProcess(p.key, p.record, p.progress)
	lost.terminal, lost.logs = p.terminal, p.logs
	lost.end(protocol.StatusLost)
	return lost
}

func (p *Process) leaveTrace() {
	if p.endSpan != nil {
		p.endSpan(p.refusal)
		p.endSpan = nil
	}
}

func (p *Process) noteEnd() {
	p.leaveTrace()
	r := p.record
	p.session.note(caller{}, protocol.AuditEvent{Kind: protocol.AuditEnded, Process: r.ID, Status: r.Status, ExitCode: r.ExitCode, Detail: r.Signal})
}

func (p *Process) exited(exit guest.Exit) {
	status := protocol.StatusExited
	switch {
	case p.Ending != "" && exit.Signal == "KILL":
		status = p.Ending
	case exit.OutOfCPU:
		status = protocol.StatusCPULimit
	case exit.OutOfMemory:
		status = protocol.StatusOutOfMemory
	case exit.Signal != "":
		status = protocol.StatusSignaled
	}
	p.end(status)
	p.record.Partial = status != protocol.StatusExited && status != protocol.StatusSignaled
	if p.record.Signal = exit.Signal; exit.Signal == "" {
		p.record.ExitCode = &exit.Code
	}
	p.record.CPUSeconds, p.record.PeakMemoryBytes = exit.CPU.Seconds(), exit.PeakMemory
}

func (p *Process) endedProblem() error {
	return protocol.ErrProcessEnded.Errorf("process %q has ended (%s)", p.record.ID, p.record.Status)
}

// await keeps the session awake until done, which runs under the lock, reports true.
func (p *Process) await(ctx context.Context, done func() bool) error {
	s := p.session
	var release func()
	defer func() {
		if release != nil {
			release()
		}
	}()
	for {
		s.mu.Lock()
		finished, reachable, changed := done(), s.conn != nil, s.changed
		s.mu.Unlock()
		if finished {
			return nil
		}
		if release != nil && reachable {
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
		if release, err = s.hold(ctx); err != nil {
			release = nil
			return err
		}
	}
}

// Kill ends the process and all its descendants, and waits for that.
func (p *Process) Kill(ctx context.Context) error {
	return p.await(ctx, func() bool {
		if p.running() && p.session.reachable() {
			p.kill(protocol.StatusKilled)
		}
		return !p.running()
	})
}

func (p *Process) kill(status protocol.Status) {
	if p.Ending == "" {
		p.Ending = status
		stream.Nudge(p.poke)
		stream.Nudge(p.killed)
	}
}

// Signal delivers a signal at most once.
func (p *Process) Signal(ctx context.Context, signal string) error {
	s := p.session
	name, err := protocol.ParseSignal(signal)
	if err != nil {
		return err
	}
	if p.Ended() {
		s.mu.Lock()
		defer s.mu.Unlock()
		return p.endedProblem()
	}
	return s.withLink(ctx, func(link *guest.Link) error {
		ctx, cancel := context.WithTimeoutCause(ctx, s.host.HangTimeout, guest.ErrLinkLost)
		defer cancel()
		_, err := link.Call(ctx, guest.Request{Signal: &guest.Signal{Key: p.key, Name: name}})
		return err
	})
}

// withLink keeps the session awake for a request that is not safe to repeat, and so ends with its link.
func (s *Session) withLink(ctx context.Context, use func(*guest.Link) error) error {
	release, err := s.hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	s.mu.Lock()
	c := s.conn
	s.mu.Unlock()
	if err = guest.ErrLinkLost; c != nil {
		err = use(c.link)
	}
	if errors.Is(err, guest.ErrLinkLost) || errors.Is(err, guest.ErrGarbled) {
		return protocol.ErrInterrupted.Errorf("the guest was paused or did not answer, so the request may or may not have taken effect")
	}
	return err
}
