package process

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const (
	// pipeTimeout is how long a pipe's owner may be away, in time awake, unless the request says.
	pipeTimeout = 10 * time.Minute
	// watchPipeTimeout is the same for a watch, which holds nobody's work.
	watchPipeTimeout = 30 * time.Second
	// absenceStep is the unit in which that time is counted.
	absenceStep = time.Second
	// hangUpGrace is how long a shell gets to end by itself at a hang-up.
	hangUpGrace = 500 * time.Millisecond
)

// pipe ties a process to one attachment, its owner. It is zero for a process that has none.
type pipe struct {
	protocol.Pipe
	// Session and Generation say where the owner is. A copy of the process anywhere else has none.
	Session    string `json:"session"`
	Generation int    `json:"generation"`

	Absent time.Duration `json:"absent,omitempty"` // since the owner was last attached
	Closed bool          `json:"closed,omitempty"` // the owner will not come back
	HungUp bool          `json:"hung_up,omitempty"`
}

func (p pipe) ownedBy(writer string) bool { return writer != "" && p.Writer == writer }

// openPipe is for a process that has no output yet.
func (p *Process) openPipe(request *protocol.Pipe) {
	if request == nil {
		return
	}
	r := p.table.Guest.State().Record
	p.Pipe = pipe{Pipe: *request, Session: r.ID, Generation: r.Generation}
	p.private = !p.terminal
	for _, log := range p.logs {
		log.Pipe()
	}
}

// Own returns the output of a process that is piped to writer, who counts as attached until leave is called.
// For any other writer, leave is nil.
func (p *Process) Own(writer string) (logs [2]*stream.Log, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Pipe.ownedBy(writer) {
		return p.Logs(), nil
	}
	p.owners++
	p.Pipe.Absent = 0
	return p.logs, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.owners--
	}
}

// PipedTo reports whether writer owns the process's pipe.
func (p *Process) PipedTo(writer string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Pipe.ownedBy(writer)
}

// ClosePipe says that the owner will not come back. The process is hung up on as soon as the session is
// awake, and a command leaves the table once it has ended.
func (p *Process) ClosePipe(ctx context.Context) {
	p.mu.Lock()
	p.closePipe()
	id := p.record.ID
	unstored := p.Pipe.Closed && !p.table.Guest.State().Reachable
	p.mu.Unlock()
	if unstored {
		p.table.Guest.StoreClosedPipe(ctx, id)
	}
}

// ClosePipes closes those that were closed while the session slept. It needs the lock.
func (t *Table) ClosePipes(ids []string) {
	for _, id := range ids {
		if p := t.list.find(id); p != nil {
			p.closePipe()
		}
	}
}

// dropInheritedPipes is for a fork, a session from a snapshot, and one that has gone back. Its commands
// have nobody to talk to, and are hung up on. Its terminals go on as ordinary ones, with their programs.
func (t *Table) dropInheritedPipes() {
	r := t.Guest.State().Record
	for _, p := range slices.Clone(t.list.processes) {
		switch {
		case p.Pipe.Writer == "", p.Pipe.Closed, p.Pipe.Session == r.ID && p.Pipe.Generation == r.Generation:
		case p.terminal:
			p.Pipe = pipe{}
			for _, log := range p.logs {
				log.ClosePipe()
			}
		default:
			p.closePipe()
		}
	}
}

func (p *Process) closePipe() {
	if p.Pipe.Writer == "" {
		return
	}
	p.Pipe.Closed = true
	for _, log := range p.logs {
		log.ClosePipe()
	}
	stream.Signal(p.pipeClosed)
	if p.spent() && p.table.list != nil {
		p.table.list.remove(p)
	}
}

// spent reports whether nobody has a use for the process's record any more.
func (p *Process) spent() bool { return p.private && p.Pipe.Closed && !p.running() }

// letsSleep reports whether the process is in the background for the idle rule. An owner that has closed the
// input waits for the end, and has no way left to wake the session. A watch has no end to wait for.
func (p *Process) letsSleep() bool {
	if p.private && p.record.Watch == nil {
		return p.Pipe.Closed || p.record.Background && !p.Input.Closed
	}
	return p.record.Background
}

// watchOwner hangs up once the owner has left for good, or has been away for too long.
func (p *Process) watchOwner(ctx context.Context, link *guest.Link) {
	p.mu.Lock()
	state := p.Pipe
	p.mu.Unlock()
	if state.Writer == "" || state.HungUp {
		return
	}
	for closed := state.Closed; !closed; {
		select {
		case <-ctx.Done():
			return
		case <-p.pipeClosed:
		case <-time.After(absenceStep):
		}
		closed = p.countAbsence()
	}
	if p.terminal {
		p.hangUpTerminal(ctx, link)
	} else {
		p.hangUpCommand(ctx, link)
	}
}

func (p *Process) countAbsence() (closed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.owners == 0 {
		p.Pipe.Absent += absenceStep
	}
	usual := pipeTimeout
	if p.record.Watch != nil {
		usual = watchPipeTimeout
	}
	if p.Pipe.Absent >= cmp.Or(p.Pipe.Timeout.Std(), usual) {
		p.closePipe()
	}
	return p.Pipe.Closed
}

// hangUpTerminal goes on until the terminal has ended, since a signal reaches only the job in the foreground.
func (p *Process) hangUpTerminal(ctx context.Context, link *guest.Link) {
	for wait := hangUpGrace; ; wait = min(2*wait, pipeTimeout) {
		_ = p.sendHangUp(ctx, link) // the next may do better
		if cluster.Sleep(ctx, wait) != nil {
			return
		}
	}
}

// hangUpCommand signals before it closes the input, so that a part of that does not pass for the whole.
// But one in the background, such as a shell, may first end by itself, which spares the servers that it started.
func (p *Process) hangUpCommand(ctx context.Context, link *guest.Link) {
	closeInput := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.Input.Closed = true
		stream.Signal(p.news)
	}
	if p.Record().Background {
		closeInput()
		if cluster.Sleep(ctx, hangUpGrace) != nil {
			return
		}
	}
	if p.sendHangUp(ctx, link) != nil {
		return // it has ended, or the next link tries again
	}
	closeInput()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Pipe.HungUp = true
}

func (p *Process) sendHangUp(ctx context.Context, link *guest.Link) error {
	ctx, cancel := link.Within(ctx, p.table.HangTimeout, guest.ErrLinkLost)
	defer cancel()
	_, err := link.Call(ctx, guest.Request{Signal: &guest.Signal{Key: p.key, Name: "HUP"}})
	return err
}
