package relay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

type frame = protocol.Frame

// parked is a relay with no link, and one channel that is attached to a terminal.
func parked(t *testing.T, opening frame) (*Relay, *channel) {
	t.Helper()
	r := &Relay{channels: map[uint32]*channel{}, send: func(*frame, []byte) error { return nil }}
	opening.Channel = 1
	handle(t, r, opening)
	c := r.channels[1]
	c.fromHost(attached(0))
	if !r.wanted.answered() {
		t.Fatal("opening a channel did not ask for a host")
	}
	return r, c
}

func attached(accepted int64) *frame {
	return &frame{
		Type: protocol.FrameAttached, Channel: 1, Offset: accepted,
		Process: &protocol.Process{ID: "main", PTY: &protocol.Size{Cols: 80, Rows: 24}},
	}
}

func handle(t *testing.T, r *Relay, f frame) {
	t.Helper()
	f.Channel = 1
	if err := r.Handle(&f); err != nil {
		t.Fatal(err)
	}
}

func TestNewLinkResumesWhereTheLastEnded(t *testing.T) {
	r, c := parked(t, frame{Type: protocol.FrameStart, Request: &protocol.ProcessRequest{Command: "true"}, Credit: 100})
	c.fromHost(&frame{Type: protocol.FrameStdout, Data: make([]byte, 30)})
	c.fromHost(&frame{Type: protocol.FrameGap, Stream: protocol.Stderr, Offset: 500, Missed: 500})
	c.fromHost(&frame{Type: protocol.FrameStderr, Offset: 500, Data: make([]byte, 20)})
	handle(t, r, frame{Type: protocol.FrameCredit, Credit: 7})
	f := c.replay()[0]
	if f.Type != protocol.FrameAttach || f.ID != "main" || f.Request != nil || f.Writer == "" || !f.Passive ||
		f.Credit != 57 || *f.From != (protocol.Position{Stdout: 30, Stderr: 520}) {
		t.Errorf("it opens with %+v from %+v", f, f.From)
	}
	if again := c.fromHost(attached(0)); again != nil {
		t.Errorf("the client is sent %+v", again)
	}
}

func TestScreenIsOwedUntilItHasCome(t *testing.T) {
	_, c := parked(t, frame{Type: protocol.FrameAttach, ID: "main", Screen: true})
	for i, step := range []struct {
		frame frame
		owed  bool
	}{
		{frame{Type: protocol.FrameSize}, true},
		{frame{Type: protocol.FrameScreen, Offset: 10}, false},
		{frame{Type: protocol.FrameGap, Stream: protocol.Stdout, Offset: 90, Missed: 80}, true},
		{frame{Type: protocol.FrameScreen, Offset: 90}, false},
	} {
		c.fromHost(&step.frame)
		if from := c.replay()[0].From; (from == nil) != step.owed || from != nil && from.Stdout != step.frame.Offset {
			t.Errorf("after step %d a new link starts from %+v", i, from)
		}
	}
}

func TestOnlyWhatNeedsAHostUnparks(t *testing.T) {
	for _, test := range []struct {
		credit int64
		frame  frame
		wants  bool
	}{
		{1, frame{Type: protocol.FrameCredit, Credit: 1}, false},
		{0, frame{Type: protocol.FrameCredit, Credit: 1}, true},
		{1, frame{Type: protocol.FrameResize, Size: &protocol.Size{Cols: 9, Rows: 9}}, false},
		{1, frame{Type: protocol.FrameDetach}, true},
		{1, frame{Type: protocol.FrameInput}, false},
		{1, frame{Type: protocol.FrameInput, Data: []byte("x")}, true},
		{1, frame{Type: protocol.FrameCloseInput}, true},
		{1, frame{Type: protocol.FrameSignal, Signal: "INT"}, true},
	} {
		r, _ := parked(t, frame{Type: protocol.FrameAttach, ID: "main", Credit: test.credit})
		handle(t, r, test.frame)
		if r.wanted.answered() != test.wants {
			t.Errorf("%+v with a credit of %d should unpark: %t", test.frame, test.credit, test.wants)
		}
	}
}

func TestReplayIsExactlyTheUnacknowledgedInput(t *testing.T) {
	random, stream := rand.New(rand.NewPCG(1, 2)), make([]byte, 8<<20)
	for i := range stream {
		stream[i] = byte(random.Uint32())
	}
	r, c := parked(t, frame{Type: protocol.FrameAttach, ID: "main"})
	for acked, sent := 0, 0; sent < len(stream)-protocol.MaxDataBytes; {
		from := max(0, sent-random.IntN(1000))
		to := min(from+random.IntN(protocol.MaxDataBytes), acked+protocol.InputWindow)
		handle(t, r, frame{Type: protocol.FrameInput, Offset: int64(from), Data: stream[from:to]})
		sent = max(sent, to)
		switch next := acked + random.IntN(sent-acked+1); random.IntN(4) {
		case 0:
			acked = next
			c.fromHost(&frame{Type: protocol.FrameAck, Offset: int64(next)})
		case 1:
			told := c.fromHost(attached(int64(next)))
			if next > acked && (told.Type != protocol.FrameAck || told.Offset != int64(next)) {
				t.Fatalf("an ack of %d that a link lost is told as %+v", next, told)
			}
			acked = next
		}
		at := acked
		for _, f := range c.replay()[1:] {
			if f.Offset != int64(at) || len(f.Data) > protocol.MaxDataBytes ||
				!slices.Equal(f.Data, stream[at:at+len(f.Data)]) {
				t.Fatalf("%d bytes at %d are not what follows %d", len(f.Data), f.Offset, at)
			}
			at += len(f.Data)
		}
		if at != sent {
			t.Fatalf("the replay ends at %d, not %d", at, sent)
		}
	}
}

func TestInputThatBreaksTheRules(t *testing.T) {
	full := make([]byte, protocol.MaxDataBytes)
	input := func(offset int64, data []byte) frame {
		return frame{Type: protocol.FrameInput, Channel: 1, Offset: offset, Data: data}
	}
	for name, test := range map[string]struct {
		before []frame
		last   frame
		want   error
	}{
		"a hole": {[]frame{input(0, full[:1])}, input(2, full[:1]), protocol.ErrInputGap},
		"past the window": {
			[]frame{input(0, full), input(protocol.MaxDataBytes, full)}, input(protocol.InputWindow, full[:1]),
			protocol.ErrInvalidFrame,
		},
		"after its close": {[]frame{{Type: protocol.FrameCloseInput}}, input(0, full[:1]), protocol.ErrInvalidFrame},
	} {
		r, _ := parked(t, frame{Type: protocol.FrameAttach, ID: "main"})
		for _, f := range test.before {
			handle(t, r, f)
		}
		if err := r.Handle(&test.last); !errors.Is(err, test.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSignalIsSentOnceAndAlwaysAnswered(t *testing.T) {
	r, c := parked(t, frame{Type: protocol.FrameAttach, ID: "main"})
	var told []string
	r.send = func(f *frame, _ []byte) error {
		told = append(told, fmt.Sprint(f.Signal, " ", f.Problem.Code))
		return nil
	}
	handle(t, r, frame{Type: protocol.FrameSignal, Signal: "sigint"})
	handle(t, r, frame{Type: protocol.FrameSignal, Signal: "TERM"})
	if frames := c.replay(); len(frames) != 3 || frames[1].Signal != "INT" || frames[2].Signal != "TERM" {
		t.Fatalf("the first link is sent %+v", frames)
	}
	c.fromHost(&frame{Type: protocol.FrameSignaled, Signal: "INT"})
	if err := r.reportLostSignals(); err != nil || strings.Join(told, ",") != "TERM interrupted" {
		t.Errorf("the client is told %q, %v", told, err)
	}
	if frames := c.replay(); len(frames) != 1 {
		t.Errorf("the second link is sent %+v", frames)
	}
}

func TestRelayDoesNotParkOnAFrameThatTheHostHasNotSeen(t *testing.T) {
	l := &link{sent: 3}
	r := &Relay{link: l}
	if r.rest(l, 2) || !r.rest(l, 3) {
		t.Error("it should rest only once the host has seen all three frames")
	}
}
