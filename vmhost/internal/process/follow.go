package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// killGrace is the longest that the agent has to report a kill before the host takes the process as ended.
const killGrace = 10 * time.Second

var errKillIgnored = errors.New("the agent did not report the kill")

// follow carries the process's traffic over one connection, until either ends.
func (p *Process) follow(c *guestconn.Conn) {
	for p.awaitTurn(c) && p.awaitRun(c) {
		started, again := p.ensureStarted(c)
		if started {
			again = p.followRun(c)
		}
		if !again {
			return
		}
	}
}

// followRun reports whether the process has ended, and is to start again.
func (p *Process) followRun(c *guestconn.Conn) (again bool) {
	p.mu.Lock()
	request := guest.Follow{Key: p.agentKey()}
	for i, log := range p.logs {
		request.Offsets[i], request.Acked[i] = log.End()-p.Origin[i], p.Acked[i]-p.Origin[i]
	}
	p.mu.Unlock()
	stopWatchdog := c.HungAfter(p.table.HangTimeout)
	link, err := c.Link.Open(guest.Request{Follow: &request})
	stopWatchdog()
	if err != nil {
		c.Fail(err)
		return false
	}
	defer link.Close()

	p.mu.Lock()
	p.followedAt = time.Now()
	p.mu.Unlock()
	ctx, stop := context.WithCancelCause(c.Context())
	var helpers sync.WaitGroup
	helpers.Go(func() { p.send(ctx, link) })
	helpers.Go(func() { p.watchOwner(ctx, c.Link) })
	helpers.Go(func() {
		if p.enforce(ctx, c.Link) {
			stop(errKillIgnored)
			link.Close()
		}
	})
	exit, err := p.receive(ctx, c, link)
	stop(nil)
	ignored := err != nil && errors.Is(context.Cause(ctx), errKillIgnored)
	// The agent may have stopped reading this stream alone.
	defer time.AfterFunc(p.table.HangTimeout, link.Close).Stop()
	again = err == nil && p.restartsAfter(exit)
	if again {
		// Children that are left would hold its port. If this is lost, the next link brings the exit again.
		helpers.Wait()
		err = link.Send(guest.Message{Kind: guest.KindKill})
		again = err == nil
	}
	p.mu.Change(func() {
		p.Ran += time.Since(p.followedAt)
		p.followedAt = time.Time{}
		switch {
		case again:
			p.recordRunEnd(exit)
			p.planRestart()
		case err == nil:
			p.exited(exit)
			p.retire()
		case ignored:
			p.end(p.Ending)
			p.retire()
		}
	})
	if err != nil && !ignored {
		c.Fail(err)
	}
	helpers.Wait()
	if err == nil {
		_ = link.Send(guest.Message{Kind: guest.KindForget}) // or the next hello tells it
	}
	return again
}

// ensureStarted reports whether the agent has the process and, if not, whether to try again after a while.
func (p *Process) ensureStarted(c *guestconn.Conn) (started, again bool) {
	p.mu.Lock()
	start := p.Start
	if start != nil {
		start = p.table.Guest.State().Secrets.ForAgent(p.key, *start)
	}
	// Only whoever asked for a process can be told that it does not start.
	unasked := p.record.Restarts > 0 || p.key == guest.TemplateStartKey
	p.mu.Unlock()
	if start == nil {
		return true, false
	}
	endTurn, linked := p.table.takeStartTurn(c)
	if !linked {
		return false, false
	}
	began := time.Now()
	stopWatchdog := c.HungAfter(p.table.HangTimeout - p.startWaited)
	reply, err := c.Link.Call(c.Context(), guest.Request{Start: start})
	stopWatchdog()
	endTurn()
	p.startWaited += time.Since(began)
	linkFailed := errors.Is(err, guest.ErrLinkLost) || errors.Is(err, guest.ErrGarbled)
	if linkFailed || err != nil && c.Context().Err() != nil {
		c.Fail(err)
		return false, false
	}
	if _, explained := errors.AsType[*protocol.Problem](err); err != nil && !explained {
		err = protocol.ErrStartFailed.Errorf("%v", err)
	}
	if err != nil && unasked {
		return false, p.restartRefused(c, err)
	}
	p.started(reply.PID, err)
	return err == nil, false
}

// enforce kills the process when its time is up, and reports whether the agent then ignored that.
func (p *Process) enforce(ctx context.Context, link *guest.Link) (ignored bool) {
	p.mu.Lock()
	var timeout <-chan time.Time
	if p.Timeout > 0 {
		timeout = time.After(p.Timeout - p.Ran)
	}
	if p.Ending != "" {
		stream.Signal(p.killed)
	}
	p.mu.Unlock()
	select {
	case <-ctx.Done():
		return false
	case <-p.killed:
	case <-timeout:
		p.mu.Lock()
		p.kill(protocol.StatusTimedOut)
		p.mu.Unlock()
	}
	began := time.Now()
	grace, cancel := link.Within(ctx, min(killGrace, p.table.HangTimeout)-p.killWaited, errKillIgnored)
	defer cancel()
	<-grace.Done()
	p.killWaited += time.Since(began)
	return ctx.Err() == nil
}

// receive logs output until the exit. It never waits for a reader: send holds back acknowledgements instead.
func (p *Process) receive(ctx context.Context, c *guestconn.Conn, link *guest.Stream) (exit guest.Exit, err error) {
	outputs := [2]*output{p.newOutput(ctx, c, 0), p.newOutput(ctx, c, 1)}
	defer func() {
		for _, out := range outputs {
			out.close(err == nil)
		}
	}()
	for {
		m, err := link.Receive()
		if err != nil {
			return exit, err
		}
		switch m.Kind {
		case guest.KindOutput, guest.KindOutput + 1:
			if err := outputs[m.Kind-guest.KindOutput].write(m); err != nil {
				return exit, err
			}
		case guest.KindInputAck:
			p.mu.Lock()
			p.Input.Taken(m.Offset)
			if p.room != nil {
				close(p.room)
				p.room = nil
			}
			p.mu.Unlock()
		case guest.KindExit:
			if json.Unmarshal(m.Data, &exit) != nil || !possibleExit(exit) {
				return exit, fmt.Errorf("%w: an unreadable exit", guest.ErrGarbled)
			}
			return exit, nil
		default:
			return exit, fmt.Errorf("%w: a message of kind %d", guest.ErrGarbled, m.Kind)
		}
	}
}

func possibleExit(exit guest.Exit) bool {
	ending := protocol.ValidName(exit.Signal) || exit.Signal == "" && exit.Code >= 0 && exit.Code <= 255
	return ending && exit.CPU >= 0 && exit.PeakMemory >= 0
}

// window is how much of each stream the agent may have unacknowledged.
func (p *Process) window() int64 {
	if p.terminal {
		return guest.TerminalWindow
	}
	return guest.PipeWindow
}

// ackEvery is the least output that is worth an acknowledgement. Arriving output makes send look twice in each.
func (p *Process) ackEvery() int64 { return p.window() / 4 }

// told is what the agent has been sent over one connection.
type told struct {
	input          int64
	size           protocol.Size
	closed, killed bool
}

// send keeps the agent up to date. A failed send also fails receive, which reports it.
func (p *Process) send(ctx context.Context, link *guest.Stream) {
	var sent told
	for {
		for _, m := range append(p.untold(&sent), p.acks()...) {
			if link.Send(m) != nil {
				return
			}
		}
		select {
		case <-p.news:
		case <-ctx.Done():
			return
		}
	}
}

// untold returns what the agent has not been told. Each message is safe to repeat on the next connection.
func (p *Process) untold(sent *told) (messages []guest.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Ending != "" && !sent.killed {
		sent.killed = true
		messages = append(messages, guest.Message{Kind: guest.KindKill})
	}
	if size := p.logs[0].Size(); size != nil && *size != sent.size {
		sent.size = *size
		data, _ := json.Marshal(size) // two integers
		messages = append(messages, guest.Message{Kind: guest.KindResize, Data: data})
	}
	if !p.running() {
		return messages
	}
	offset, data := p.Input.From(sent.input)
	for part := range slices.Chunk(data, guest.MaxData) {
		messages = append(messages, guest.Message{Kind: guest.KindInput, Offset: offset, Data: part})
		offset += int64(len(part))
	}
	sent.input = offset
	if p.Input.Closed && !sent.closed {
		sent.closed = true
		messages = append(messages, guest.Message{Kind: guest.KindCloseInput})
	}
	return messages
}

// acks gives the agent a new window for each stream whose readers leave room for one.
func (p *Process) acks() (messages []guest.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, log := range p.logs {
		end := log.End()
		if end-p.Acked[i] >= p.ackEvery() && log.HasRoom(p.window(), p.news) {
			p.Acked[i] = end
			ack := guest.Message{Kind: guest.KindOutputAck + guest.Kind(i), Offset: end - p.Origin[i]}
			messages = append(messages, ack)
		}
	}
	return messages
}
