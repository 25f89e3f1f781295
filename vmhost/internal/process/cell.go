package process

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// Cells have limits of their own, and count towards none of those on processes.
const (
	maxLiveCells  = 256 // that run or wait
	maxEndedCells = 1000
	// cellOutput has room for all that one cell may report, unless much of its text has to be escaped.
	cellOutput        = 24 << 20
	runningCellOutput = 128 << 20
	endedCellOutput   = 32 << 20
)

// cellPrefix starts the id in a cell's record, which so is never that of a process.
const cellPrefix = "cell:"

// cell makes a process stand for a piece of code. Its stdout has [guest.CellReport] lines. It is zero for any other.
type cell struct {
	Context  string            `json:"context"`
	Language protocol.Language `json:"language"`
	// In is the key that its context had when the cell came.
	In guest.Key `json:"in"`
	// Waiting is set until the context's earlier cells have ended. The agent has not heard of it before that.
	Waiting bool `json:"waiting,omitempty"`
	// Waited says that its caller did not see it start, and so has to be told of a refusal later.
	Waited  bool              `json:"waited,omitempty"`
	Refusal *protocol.Problem `json:"refusal,omitempty"`
	// Empty says that it has no code. It only has its kernel started, and is not in the audit trail.
	Empty bool `json:"empty,omitempty"`
}

func (p *Process) isCell() bool { return p.Cell.In != 0 }

func (p *Process) cellID() string { return strings.TrimPrefix(p.record.ID, cellPrefix) }

// RunCode returns the cell with the request's id, which must be set, and adds it if there is none.
// It waits until the guest has taken the cell, unless earlier ones are ahead of it.
func (t *Table) RunCode(ctx context.Context, request protocol.CodeRequest) (*Process, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	var p *Process
	var refusal error
	err := t.awaitListed(ctx, func(state State) bool {
		if p == nil {
			p = t.list.findCell(request.ID)
		}
		if p == nil && state.Reachable {
			p, refusal = t.addCell(ctx, state, request)
		}
		if p == nil {
			return refusal != nil
		}
		refusal = p.refusal
		return p.Start == nil || p.Cell.Waited
	})
	if err != nil {
		return nil, err
	}
	return p, refusal
}

// awaitListed is await for a done that needs the list.
func (t *Table) awaitListed(ctx context.Context, done func(State) bool) error {
	if err := t.withList(ctx, 0, func() error { return nil }); err != nil {
		return err
	}
	return t.await(ctx, func(state State) bool { return t.list != nil && done(state) })
}

// FindCell returns the cell with the id, unless generation is neither zero nor the session's.
func (t *Table) FindCell(ctx context.Context, id string, generation int) (found *Process, err error) {
	err = t.withList(ctx, generation, func() error {
		found = t.list.findCell(id)
		if found == nil {
			return protocol.ErrCellNotFound.Errorf("the session has no cell %.80q", id)
		}
		return nil
	})
	return found, err
}

func (l *List) findCell(id string) *Process { return l.find(cellPrefix + id) }

// liveCells returns those that run or wait in the context with that key, or for zero in any, oldest first.
func (l *List) liveCells(in guest.Key) []*Process {
	return slices.DeleteFunc(l.running(), func(p *Process) bool { return !p.isCell() || in != 0 && p.Cell.In != in })
}

func (t *Table) addCell(ctx context.Context, state State, request protocol.CodeRequest) (*Process, error) {
	if state.Conn.Link.AgentVersion < guest.FirstCellVersion {
		return nil, guest.NeedsRestart("code")
	}
	if len(t.list.liveCells(0)) >= maxLiveCells {
		return nil, protocol.ErrLimitExceeded.Errorf("%d cells run or wait in the session already", maxLiveCells)
	}
	in, err := t.list.contextFor(request)
	if err != nil {
		return nil, err
	}
	t.list.lastKey++
	key := t.list.lastKey
	start := startOf(key, state, protocol.ProcessRequest{Command: request.Code, Cwd: in.Cwd, User: in.User})
	start.Cell = &guest.Cell{Context: in.Key, Language: in.Language, Env: request.Env}
	waits := len(t.list.liveCells(in.Key)) > 0
	first := progress{Start: start, Input: stream.Input{Closed: true}, Timeout: commandTimeout}
	first.Cell = cell{
		Context: in.Name, Language: in.Language, In: in.Key, Waiting: true, Waited: waits, Empty: request.Code == "",
	}
	if request.Timeout != nil {
		first.Timeout = request.Timeout.Std()
	}
	record := protocol.Process{ID: cellPrefix + request.ID, Status: protocol.StatusRunning, StartedAt: time.Now().UTC()}
	p := t.newProcess(key, record, first, [2]*stream.Log{stream.NewLog(nil, 0), stream.NewLog(nil, 0)})
	if !p.Cell.Empty {
		t.Audit.Record(ctx, protocol.AuditEvent{
			Kind: protocol.AuditCell, Process: request.ID, Name: in.Name, Command: request.Code,
			Detail: string(in.Language),
		})
	}
	p.span = t.Audit.Span(ctx, "guest cell")
	t.list.processes = append(t.list.processes, p)
	state.Conn.Go(func() { p.follow(state.Conn) })
	return p, nil
}

// awaitTurn returns once a cell is the first of its context, and reports whether it is still to run on this link.
func (p *Process) awaitTurn(c *guestconn.Conn) bool {
	for {
		p.mu.Lock()
		if p.Cell.Waiting && slices.Index(p.table.list.liveCells(p.Cell.In), p) == 0 {
			p.takeTurn()
		}
		waiting, running := p.Cell.Waiting, p.running()
		changed := p.mu.Changed()
		p.mu.Unlock()
		if !waiting || !running {
			return !waiting
		}
		select {
		case <-changed:
		case <-c.Link.Done():
			return false
		}
	}
}

// takeTurn needs the lock.
func (p *Process) takeTurn() {
	list := p.table.list
	p.Cell.Waiting = false
	start, details := *p.Start, *p.Start.Cell // a capture may share them
	if in := list.contextWith(p.Cell.In); in != nil {
		details.Used = in.Used
	}
	start.Cell = &details
	p.Start = &start
	list.boundCells()
}

// cellStarted records the agent's answer to a cell. It needs the lock.
func (p *Process) cellStarted(refusal error) {
	list := p.table.list
	in := list.contextWith(p.Cell.In)
	p.Start = nil
	if refusal == nil {
		if in != nil {
			in.Started, in.Used = true, in.Used || !p.Cell.Empty
		}
		return
	}
	p.Cell.Refusal = protocol.AsProblem(refusal)
	p.end(protocol.StatusLost)
	if !p.Cell.Waited {
		p.refusal = refusal
		list.remove(p)
	}
	// A context that has never worked must not keep its wrong folder or user.
	if in != nil && !in.Started && len(list.liveCells(in.Key)) == 0 {
		list.removeContext(in)
	}
	p.retire()
}

func (p *Process) recordCellEnd() {
	if p.Cell.Empty {
		return
	}
	event := protocol.AuditEvent{Kind: protocol.AuditCellEnded, Process: p.cellID(), Name: p.Cell.Context}
	if p.Cell.Refusal != nil {
		event.Code = p.Cell.Refusal.Code
	} else {
		event.Detail = string(p.cellStatus())
	}
	p.table.Audit.RecordOwn(event)
}

// CellRecord returns what the host knows of a cell by itself. The rest is in its events.
func (p *Process) CellRecord() protocol.Cell {
	p.mu.Lock()
	defer p.mu.Unlock()
	return protocol.Cell{
		ID: p.cellID(), Context: p.Cell.Context, Language: p.Cell.Language, Status: p.cellStatus(),
		Generation: p.table.Guest.State().Record.Generation, StartedAt: p.record.StartedAt, EndedAt: p.record.EndedAt,
	}
}

func (p *Process) cellStatus() protocol.CellStatus {
	switch status := p.record.Status; {
	case status == protocol.StatusRunning:
		return protocol.CellRunning
	case status == protocol.StatusTimedOut:
		return protocol.CellTimedOut
	case status == protocol.StatusCPULimit:
		return protocol.CellCPULimit
	case status == p.Ending:
		return protocol.CellInterrupted
	case p.record.ExitCode == nil:
		return protocol.CellLost
	case *p.record.ExitCode == guest.CellSucceeded:
		return protocol.CellOK
	case *p.record.ExitCode == guest.CellKernelDied:
		return protocol.CellKernelDied
	}
	return protocol.CellFailed
}

// Interrupt stops a cell, and waits for that.
func (p *Process) Interrupt(ctx context.Context) error { return p.table.stopCells(ctx, []*Process{p}) }

// stopCells stops them all at one instant, so that none begins because another has ended.
func (t *Table) stopCells(ctx context.Context, cells []*Process) error {
	return t.await(ctx, func(state State) bool {
		if state.Reachable {
			t.stopCellsNow(cells)
		}
		return !slices.ContainsFunc(cells, (*Process).running)
	})
}

// stopCellsNow needs the lock, and a guest that is reachable.
func (t *Table) stopCellsNow(cells []*Process) {
	for _, p := range cells {
		if !p.running() {
			continue
		}
		p.kill(protocol.StatusKilled)
		if p.Cell.Waiting {
			p.end(p.Ending)
			p.retire()
			t.Lock.Notify()
		}
	}
}

// boundCells is [List.bound] for cells.
func (l *List) boundCells() {
	begun := slices.DeleteFunc(l.liveCells(0), func(p *Process) bool { return p.Cell.Waiting })
	for _, p := range begun {
		p.logs[0].Retain(min(cellOutput, runningCellOutput/int64(len(begun))))
		p.logs[1].Retain(0) // an agent sends none
	}
	ended := slices.DeleteFunc(slices.Clone(l.processes), func(p *Process) bool { return !p.isCell() || p.running() })
	l.boundEnded(ended, maxEndedCells, endedCellOutput)
}
