//go:build linux

package agent

import (
	"encoding/json"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// follow carries a process's traffic until the stream fails or a newer one takes over.
func (a *agent) follow(request guest.Follow, stream *guest.Stream) {
	p := a.process(request.Key)
	if p == nil {
		return
	}
	p.update(func() {
		p.follower = stream
		p.outputs[0].drop(request.Acked[0])
		p.outputs[1].drop(request.Acked[1])
	})
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		p.send(stream, request.Offsets)
	}()
	if p.receive(stream) {
		a.mu.Lock()
		delete(a.processes, request.Key)
		a.removeSpentGroups()
		a.mu.Unlock()
	}
	p.update(func() {
		if p.follower == stream {
			p.follower = nil
		}
	})
	stream.Close()
	<-sent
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
			p.update(func() { p.outputs[m.Kind-guest.KindOutputAck].drop(m.Offset) })
		case guest.KindInput:
			p.update(func() {
				if seen := p.input.end() - m.Offset; seen >= 0 && seen < int64(len(m.Data)) {
					p.input.data = append(p.input.data, m.Data[seen:]...)
				}
			})
		case guest.KindCloseInput:
			p.update(func() { p.closing = true })
		case guest.KindResize:
			var size protocol.Size
			if p.terminal != nil && json.Unmarshal(m.Data, &size) == nil {
				_ = resize(p.terminal, size) // fails only once the terminal has ended
			}
		case guest.KindKill:
			p.group.kill()
		case guest.KindForget:
			return true
		}
	}
}

// progress is how far one follower has been told of a process.
type progress struct {
	outputs [2]int64
	input   int64
	turn    int // the output to try first, so that neither starves the other
}

func (p *process) send(stream *guest.Stream, from [2]int64) {
	told := progress{outputs: from}
	for {
		p.mu.Lock()
		m, ready := p.nextMessage(&told)
		for !ready && p.follower == stream {
			p.changed.Wait()
			m, ready = p.nextMessage(&told)
		}
		exit, current := p.exit, p.follower == stream
		p.mu.Unlock()
		if current && m.Kind == guest.KindExit {
			_ = stream.SendJSON(guest.KindExit, exit) // sent again on the next link
			return
		}
		if !current || stream.Send(m) != nil {
			return
		}
	}
}

func (p *process) nextMessage(told *progress) (guest.Message, bool) {
	if p.input.start-told.input >= guest.AckEvery {
		told.input = p.input.start
		return guest.Message{Kind: guest.KindInputAck, Offset: told.input}, true
	}
	for range p.outputs {
		i := told.turn
		told.turn = 1 - i
		output := &p.outputs[i]
		if offset := max(told.outputs[i], output.start); offset < output.end() {
			data := output.data[offset-output.start:]
			data = data[:min(len(data), guest.MaxData)]
			told.outputs[i] = offset + int64(len(data))
			return guest.Message{Kind: guest.KindOutput + guest.Kind(i), Offset: offset, Data: data}, true
		}
	}
	return guest.Message{Kind: guest.KindExit}, p.exit != nil
}
