//go:build linux

package agent

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// follow carries a process's traffic until the stream fails or a newer one takes over.
func (a *Agent) follow(request guest.Follow, stream *guest.Stream) {
	p := a.process(request.Key)
	if p == nil {
		return
	}
	p.update(func() {
		p.follower = stream
		p.inputAcked = 0
		p.outputs[0].drop(request.Acked[0])
		p.outputs[1].drop(request.Acked[1])
	})
	var sending sync.WaitGroup
	sending.Go(func() { p.send(stream, request.Offsets) })
	if p.receive(stream) {
		a.mu.Lock()
		delete(a.processes, request.Key)
		a.system.Prune(func(key guest.Key) bool { return a.processes[key] != nil })
		a.mu.Unlock()
	}
	p.update(func() {
		if p.follower == stream {
			p.follower = nil
		}
	})
	stream.Close()
	sending.Wait()
}

// receive applies the host's messages, and reports whether the process can be forgotten.
func (p *process) receive(stream *guest.Stream) (forget bool) {
	for {
		m, err := stream.Receive()
		if err != nil {
			return false
		}
		switch m.Kind {
		case guest.KindOutputAck, guest.KindOutputAck + 1:
			p.mu.Lock()
			p.outputs[m.Kind-guest.KindOutputAck].drop(m.Offset)
			p.hasRoom.Broadcast()
			p.mu.Unlock()
		case guest.KindInput:
			p.mu.Lock()
			if seen := p.input.end - m.Offset; seen >= 0 && seen < int64(len(m.Data)) {
				p.input.add(m.Data[seen:])
			}
			p.hasInput.Broadcast()
			p.mu.Unlock()
		case guest.KindCloseInput:
			p.update(func() { p.closing = true })
		case guest.KindResize:
			var size protocol.Size
			if p.terminal != nil && json.Unmarshal(m.Data, &size) == nil {
				_ = resize(p.terminal, size) // fails only once the terminal has ended
			}
		case guest.KindKill:
			p.tree.Kill()
		case guest.KindForget:
			return true
		}
	}
}

// A terminal hands over a flood a few bytes at a time. Once it has been sent gatherAfter
// bytes within gatherFor, the rest of that time's output goes in full messages or at its end.
const (
	gatherAfter = 1 << 10
	gatherFor   = time.Millisecond
)

// progress is how far one follower has been told of a process.
type progress struct {
	outputs [2]int64
	turn    int // the output to try first, so that neither starves the other

	since     time.Time
	sentSince int
	gathering bool
}

func (p *process) send(stream *guest.Stream, from [2]int64) {
	told := &progress{outputs: from}
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.follower == stream {
		m, ready := p.nextMessage(told)
		if !ready {
			p.hasOutput.Wait()
			continue
		}
		if m.Kind == guest.KindExit {
			m.Data, _ = json.Marshal(p.exit) // plain fields
		}
		p.mu.Unlock()
		err := stream.Send(m) // what a link loses is sent again on the next
		p.mu.Lock()
		if err != nil || m.Kind == guest.KindExit {
			return
		}
		if p.terminal != nil && !told.gathering {
			p.gatherIfFlooding(told, len(m.Data))
		}
	}
}

func (p *process) gatherIfFlooding(told *progress, sent int) {
	if now := time.Now(); now.Sub(told.since) > gatherFor {
		told.since = now
		told.sentSince = 0
	}
	told.sentSince += sent
	if told.sentSince >= gatherAfter {
		told.gathering = true
		time.AfterFunc(gatherFor, func() { p.update(func() { told.gathering = false }) })
	}
}

func (p *process) nextMessage(told *progress) (guest.Message, bool) {
	if p.input.start-p.inputAcked >= guest.AckEvery {
		p.inputAcked = p.input.start
		return guest.Message{Kind: guest.KindInputAck, Offset: p.inputAcked}, true
	}
	for range p.outputs {
		i := told.turn
		told.turn = 1 - i
		output := &p.outputs[i]
		if offset := max(told.outputs[i], output.start); offset < output.end {
			data := output.from(offset)
			end := offset + int64(len(data))
			if told.gathering && end%blockSize != 0 && p.exit == nil {
				continue
			}
			told.outputs[i] = end
			return guest.Message{Kind: guest.KindOutput + guest.Kind(i), Offset: offset, Data: data}, true
		}
	}
	return guest.Message{Kind: guest.KindExit}, p.exit != nil
}
