package client

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestReattachResumesAtLastByte(t *testing.T) {
	s, p := connect(t, frame{})
	a, first := p.attach(AttachOptions{Size: &smallSize})
	p.send(frame{Type: protocol.FrameSize, Size: &smallSize}, stdout(0, "\xe2\x82"))
	s.next(a, EventSize)
	got := s.next(a, EventOutput).Data

	p = p.cut()
	again := p.expect(protocol.FrameAttach)
	if *again.From != (protocol.Position{Generation: 1, Stdout: 2}) || again.Writer != first.Writer || !again.Passive ||
		first.Passive {
		t.Fatalf("attached with %+v, then %+v from %+v", first, again, again.From)
	}
	p.send(attached(1, 0), stdout(2, "\xac"))
	p.send(frame{Type: protocol.FrameExit, Process: &protocol.Process{ExitCode: new(7)}})
	got = append(got, s.next(a, EventOutput).Data...)
	if string(got) != "€" {
		t.Fatalf("read %q", got)
	}
	if code := *s.next(a, EventExit).Process.ExitCode; code != 7 {
		t.Fatalf("exit code %d", code)
	}
	if _, err := a.Next(s.ctx); !errors.Is(err, io.EOF) {
		t.Fatalf("Next after the exit = %v", err)
	}
	if _, err := a.Write([]byte("x")); !errors.Is(err, protocol.ErrProcessEnded) {
		t.Fatalf("Write after the exit = %v", err)
	}
}

func TestInputArrivesOnceThroughRandomCuts(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	input := make([]byte, 3<<20)
	_, _ = source.Read(input)
	_, p := connect(t, frame{})
	a, _ := p.attach(AttachOptions{})
	written := async(func() error {
		if _, err := a.Write(input); err != nil {
			return err
		}
		return a.CloseInput()
	})

	var got []byte
	reattach := func() {
		p = p.cut()
		p.expect(protocol.FrameAttach)
		p.send(attached(1, int64(len(got))))
	}
	for acked := 0; len(got) < len(input); {
		f := p.expect(protocol.FrameInput)
		if int(f.Offset) != len(got) || len(got)+len(f.Data)-acked > protocol.InputWindow {
			t.Fatalf("%d bytes at %d, with %d taken and %d acknowledged", len(f.Data), f.Offset, len(got), acked)
		}
		if random.IntN(4) == 0 {
			got = append(got, f.Data[:random.IntN(len(f.Data))]...)
			reattach()
			acked = len(got)
			continue
		}
		got = append(got, f.Data...)
		if len(got)-acked == protocol.InputWindow {
			acked = len(got)
			p.send(frame{Type: protocol.FrameAck, Offset: int64(acked)})
		}
	}
	check(t, <-written)
	p.expect(protocol.FrameCloseInput)
	reattach()
	p.expect(protocol.FrameCloseInput)
	if !bytes.Equal(got, input) {
		t.Fatal("the input arrived changed")
	}
}

func TestUnansweredStartIsRepeatedInItsGeneration(t *testing.T) {
	s, p := connect(t, frame{})
	started := async(func() error {
		_, err := s.socket.Start(s.ctx, protocol.ProcessRequest{Command: "echo x >> once"}, AttachOptions{})
		return err
	})
	first := p.expect(protocol.FrameStart).Request
	_ = p.conn.CloseNow()
	p = s.accept(frame{Session: &protocol.Session{Generation: 2}})
	second := p.expect(protocol.FrameStart).Request
	if first.ID == "" || second.ID != first.ID || second.Generation != 1 {
		t.Fatalf("started %+v, then %+v", first, second)
	}
	p.send(frame{Type: protocol.FrameError, Closed: true, Problem: protocol.ErrGenerationChanged.Errorf("restored")})
	if err := <-started; !errors.Is(err, protocol.ErrGenerationChanged) {
		t.Fatalf("Start = %v", err)
	}
}

func TestOwedScreenIsAskedForAgainButInputNeverCrossesGenerations(t *testing.T) {
	s, p := connect(t, frame{})
	a, _ := p.attach(AttachOptions{Screen: true})
	p.send(frame{Type: protocol.FrameScreen, Offset: 90, Data: []byte("paint")})
	s.next(a, EventScreen)
	p = p.cut()
	if from := p.expect(protocol.FrameAttach).From; from == nil || from.Stdout != 90 {
		t.Fatalf("after a screen, attached from %+v", from)
	}
	p.send(attached(1, 0), frame{Type: protocol.FrameGap, Stream: protocol.Stdout, Offset: 100, Missed: 10})
	s.next(a, EventGap)
	p = p.cut()
	_, err := a.Write([]byte("rm -r build\r"))
	check(t, err)
	if f := p.expect(protocol.FrameAttach); f.From != nil || !f.Screen {
		t.Fatalf("with a screen owed, attached with %+v", f)
	}
	p.send(attached(2, 0))
	p.expect(protocol.FrameDetach)
	if _, err := a.Next(s.ctx); !errors.Is(err, protocol.ErrGenerationChanged) {
		t.Fatalf("Next = %v", err)
	}
}

func TestCreditFollowsTheReader(t *testing.T) {
	s, p := connect(t, frame{})
	a, opening := p.attach(AttachOptions{Window: 8})
	p.send(stdout(0, "12345"))
	p.send(frame{Type: protocol.FrameSession, Session: &protocol.Session{State: protocol.StatePaused}})
	s.awaitStatus(func(s Status) bool { return s.Session.State == protocol.StatePaused })
	p = p.cut()
	again := p.expect(protocol.FrameAttach)
	p.send(attached(1, 0))
	s.next(a, EventOutput)
	if grant := p.expect(protocol.FrameCredit); opening.Credit != 8 || again.Credit != 3 || grant.Credit != 5 {
		t.Fatalf("granted %d, %d and %d", opening.Credit, again.Credit, grant.Credit)
	}
}

func TestBrokenPromisesAreErrors(t *testing.T) {
	for name, f := range map[string]frame{
		"past the credit":   stdout(0, "123456789"),
		"a skipped byte":    stdout(1, "x"),
		"an invented ack":   {Type: protocol.FrameAck, Offset: 1},
		"an exit of no one": {Type: protocol.FrameExit},
	} {
		t.Run(name, func(t *testing.T) {
			s, p := connect(t, frame{})
			a, _ := p.attach(AttachOptions{Window: 8})
			p.send(f)
			if _, err := a.Next(s.ctx); !errors.Is(err, protocol.ErrInvalidFrame) {
				t.Fatalf("Next = %v", err)
			}
		})
	}
}

func TestSignalPassesBlockedInputAndIsNeverRepeated(t *testing.T) {
	s, p := connect(t, frame{})
	a, _ := p.attach(AttachOptions{})
	written := async(func() error {
		_, err := a.Write(make([]byte, protocol.InputWindow+1))
		return err
	})
	p.expect(protocol.FrameInput)
	p.expect(protocol.FrameInput)
	signal := func() error { return a.Signal(s.ctx, "sigint") }
	signaled := async(signal)
	p.expect(protocol.FrameSignal)
	p.send(frame{Type: protocol.FrameSignaled})
	check(t, <-signaled)

	signaled = async(signal)
	p.expect(protocol.FrameSignal)
	p = p.cut()
	if err := <-signaled; !errors.Is(err, protocol.ErrInterrupted) {
		t.Fatalf("Signal = %v", err)
	}
	p.expect(protocol.FrameAttach)
	p.send(attached(1, 0))
	p.expect(protocol.FrameInput)
	p.expect(protocol.FrameInput)
	a.Detach()
	p.expect(protocol.FrameDetach)
	if err := <-written; !errors.Is(err, ErrClosed) {
		t.Fatalf("the blocked Write = %v", err)
	}
}

func TestResizeLostInACutIsAppliedOnReturn(t *testing.T) {
	_, p := connect(t, frame{})
	a, _ := p.attach(AttachOptions{})
	large := protocol.Size{Cols: 200, Rows: 50}
	check(t, a.Resize(large))
	p.expect(protocol.FrameResize)
	if f := p.cut().expect(protocol.FrameAttach); *f.Size != large || f.Passive {
		t.Fatalf("attached with %+v", f)
	}
}

func TestClosedInputFailsWritesButNotOutput(t *testing.T) {
	s, p := connect(t, frame{})
	a, _ := p.attach(AttachOptions{})
	p.send(frame{Type: protocol.FrameError, Channel: 1, Problem: protocol.ErrInputClosed.Errorf("closed")})
	p.send(stdout(0, "more"))
	s.next(a, EventOutput)
	if _, err := a.Write([]byte("x")); !errors.Is(err, protocol.ErrInputClosed) {
		t.Fatalf("Write = %v", err)
	}
}

func TestEventsThatCostNoCreditDoNotPileUp(t *testing.T) {
	var q eventQueue
	for i := range 1000 {
		q.push(Event{Kind: EventGap, Stream: protocol.Stdout, Missed: 2})
		q.push(Event{Kind: EventSize, Size: protocol.Size{Cols: i}})
		q.push(Event{Kind: EventScreen, Offset: int64(i)})
	}
	if e := q.events; len(e) != 3 || e[0].Missed != 2000 || e[1].Size.Cols != 999 || e[2].Offset != 999 {
		t.Fatalf("holds %d events, starting %+v", len(e), e[0])
	}
}
