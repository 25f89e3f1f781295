//go:build linux

package host

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// lie is an agent, a call that meets it, and how that call may come back: a code, a status or a reason.
type lie struct {
	name  string
	agent standInAgent
	call  func(context.Context, *session.Session) (string, error)
	want  string // alternatives are apart by spaces
}

// The host runs on a bubble's clock. By a real one, a busy machine would make honest agents seem hung.
func TestLyingAgentsCannotExhaustOrHangTheHost(t *testing.T) {
	const mostGrowthMiB = 64
	// The first snapshot makes a channel that all later ones use, so that must not belong to the bubble.
	pausedRecord(t, newStandInHost(t))

	stopWatching := watchHeap()
	synctest.Test(t, func(t *testing.T) {
		h := newStandInHost(t, func(o *Options) { o.HangTimeout = standInHangTimeout })
		ctx, cancel := context.WithTimeout(t.Context(), standInPatience)
		defer cancel()
		neighbour, err := h.newSession(ctx, script{}.serve)
		noFailure(t, err)
		defer neighbour.Close()

		// Liars that mostly wait run together. Those that keep a core busy take turns.
		var liars sync.WaitGroup
		for _, l := range append(waitingLies(), fileLies()...) {
			liars.Go(func() { l.try(ctx, t, h, neighbour) })
		}
		for _, l := range floodingLies() {
			l.try(ctx, t, h, neighbour)
		}
		liars.Wait()
	})
	grown := stopWatching()
	if t.Logf("the heap grew by %d MiB", grown); grown > mostGrowthMiB {
		t.Errorf("that is over %d", mostGrowthMiB)
	}
}

// try leaves the liar's session as it is, for the drain to deal with.
func (l lie) try(ctx context.Context, t *testing.T, h *standInHost, neighbour *session.Session) {
	var got string
	s, err := h.newSession(ctx, l.agent)
	if err == nil {
		defer s.Close()
		got, err = l.call(ctx, s)
	}
	if err != nil {
		got = string(protocol.AsProblem(err).Code)
	}
	if !strings.Contains(" "+l.want+" ", " "+got+" ") {
		t.Errorf("%s: got %s (%v), want %s", l.name, got, err, l.want)
	}
	result, err := runToEnd(ctx, neighbour, protocol.ProcessRequest{ID: l.name, Command: "echo"})
	if err != nil || result.Status != protocol.StatusExited || result.Stdout != "alive" {
		t.Errorf("%s: the neighbour got %+v, %v", l.name, result, err)
	}
}

func runToEnd(ctx context.Context, s *session.Session, request protocol.ProcessRequest) (protocol.Result, error) {
	p, err := s.Processes.Start(ctx, request)
	if err != nil {
		return protocol.Result{}, err
	}
	return p.Result(ctx, protocol.DefaultResultBytes)
}

func commandWithin(timeout time.Duration) func(context.Context, *session.Session) (string, error) {
	return func(ctx context.Context, s *session.Session) (string, error) {
		result, err := runToEnd(ctx, s, protocol.ProcessRequest{
			ID: "p", Command: "x", Timeout: new(protocol.Duration(timeout)),
		})
		return string(result.Status), err
	}
}

// onCommand starts a command that has no timeout, and returns its status after act.
func onCommand(
	act func(context.Context, *process.Process) error,
) func(context.Context, *session.Session) (string, error) {
	return func(ctx context.Context, s *session.Session) (string, error) {
		p, err := s.Processes.Start(ctx, protocol.ProcessRequest{ID: "p", Command: "x", Stdin: true, Background: true})
		if err != nil {
			return "", err
		}
		err = act(ctx, p)
		return string(p.Record().Status), err
	}
}

func awaitCrash(ctx context.Context, s *session.Session) (string, error) {
	for {
		now := s.Now()
		if now.State == protocol.StateCrashed {
			return string(s.View().Reason), nil
		}
		select {
		case <-now.Changed:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func sending(messages ...guest.Message) func(*guest.Stream) {
	return func(s *guest.Stream) {
		for _, m := range messages {
			_ = s.Send(m)
		}
		staySilent(s)
	}
}

// endlessly sends the first messages, and then the last one again and again at growing offsets.
func endlessly(messages ...guest.Message) func(*guest.Stream) {
	return func(s *guest.Stream) {
		last := messages[len(messages)-1]
		for _, m := range messages[:len(messages)-1] {
			_ = s.Send(m)
		}
		for s.Send(last) == nil {
			last.Offset += int64(len(last.Data))
		}
	}
}

// flood sends a great deal at once, and again without end from the instant at which the host must give up.
// It rests until then, since a bubble's clock stands still while anything is busy.
func flood(givenUpAfter time.Duration, send func() error) {
	const burst = 4096
	for sent := 1; send() == nil; sent++ {
		if sent == burst {
			time.Sleep(givenUpAfter)
		}
	}
}

func jsonMessage(format string, args ...any) guest.Message {
	return guest.Message{Kind: guest.KindJSON, Data: fmt.Appendf(nil, format, args...)}
}

// breakingEvery hangs up each link after a while.
func breakingEvery(life time.Duration, sc script) standInAgent {
	return func(port net.Conn) {
		defer time.AfterFunc(life, func() { port.Close() }).Stop()
		sc.serve(port)
	}
}

// The multiplexer's commands, and the stream of a link's first request after its hello.
const (
	muxOpen, muxData, muxWindow = 0, 2, 4
	firstStream                 = 5
)

func muxFrame(command byte, stream uint32, data []byte) []byte {
	header := binary.LittleEndian.AppendUint16([]byte{2, command}, uint16(len(data)))
	return append(binary.LittleEndian.AppendUint32(header, stream), data...)
}

// rawAtStart is honest until it is asked to start a process, and then has the bare port.
func rawAtStart(act func(port net.Conn)) standInAgent {
	return func(port net.Conn) {
		script{start: func(s *guest.Stream) {
			act(port)
			staySilent(s)
		}}.serve(port)
	}
}

// deafPort stops reading for good once it is told to. It still notices that the host has hung up.
type deafPort struct {
	net.Conn
	deaf atomic.Bool
}

func (p *deafPort) Read(data []byte) (int, error) {
	for p.deaf.Load() {
		if err := p.SetReadDeadline(time.Time{}); err != nil {
			return 0, err
		}
		time.Sleep(20 * time.Millisecond)
	}
	return p.Conn.Read(data)
}

// deafAfter has the script call deafen.
func deafAfter(write func(deafen func()) script) standInAgent {
	return func(port net.Conn) {
		p := &deafPort{Conn: port}
		write(func() { p.deaf.Store(true) }).serve(p)
	}
}

// exitsWithItsWindowShut takes no more on a process's stream, which the host must then close rather than keep for ever.
func exitsWithItsWindowShut() lie {
	closed := make(chan struct{})
	report := sync.OnceFunc(func() { close(closed) })
	agent := func(port net.Conn) {
		script{follow: func(s *guest.Stream) {
			for id := uint32(firstStream); id < firstStream+20; id += 2 {
				_, _ = port.Write(muxFrame(muxWindow, id, make([]byte, 8)))
			}
			exitWith(guest.Exit{})(s)
			report()
		}}.serve(port)
	}
	return lie{"ExitsWithItsWindowShut", agent, func(ctx context.Context, s *session.Session) (string, error) {
		status, err := commandWithin(0)(ctx, s)
		select {
		case <-closed:
			return status, err
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}, "exited"}
}

func waitingLies() []lie {
	run := commandWithin(0)
	kill := onCommand(func(ctx context.Context, p *process.Process) error {
		_, err := p.Kill(ctx)
		return err
	})
	output := func(offset int64, size int) standInAgent {
		return script{follow: sending(guest.Message{Kind: guest.KindOutput, Offset: offset,
			Data: make([]byte, size)})}.serve
	}
	exiting := func(exit guest.Exit) standInAgent { return script{follow: exitWith(exit)}.serve }
	// A start that the host has given up on is a lost process, or a crashed session if that is seen first.
	const givenUp = "lost session_crashed"
	return []lie{
		{"SilentPort", func(port net.Conn) { _, _ = io.Copy(io.Discard, port) }, run, "session_crashed"},
		{"SilentAtHello", script{hello: staySilent}.serve, run, "session_crashed"},
		{"SilentAtStatus", script{status: staySilent}.serve, awaitCrash, "guest_hung"},
		{"SilentAtStart", script{start: staySilent}.serve, run, givenUp},
		{"SilentAtKill", script{follow: staySilent}.serve, kill, "killed"},
		{"SilentAtTimeout", script{follow: staySilent}.serve, commandWithin(time.Millisecond), "timed_out"},
		{"SilentAtSignal", script{follow: staySilent, signal: staySilent}.serve,
			onCommand(func(ctx context.Context, p *process.Process) error { return p.Signal(ctx, "INT") }),
			"interrupted"},
		{"HangsUpAtOnce", func(net.Conn) {}, run, "session_crashed"},
		{
			"BreaksEachLinkBeforeAStartIsOverdue", breakingEvery(standInHangTimeout*3/4, script{start: staySilent}),
			run, givenUp,
		},
		{
			"BreaksEachLinkBeforeAKillIsOverdue", breakingEvery(standInHangTimeout*3/4, script{follow: staySilent}),
			kill, "killed",
		},
		{"NeverReads", deafAfter(func(deafen func()) script {
			return script{follow: func(s *guest.Stream) {
				deafen()
				staySilent(s)
			}}
		}), onCommand(func(ctx context.Context, p *process.Process) error {
			return p.Write(ctx, "w", 0, make([]byte, 1<<20), nil)
		}), "process_ended"},
		exitsWithItsWindowShut(),
		{"HugeMessageLength", rawAtStart(func(port net.Conn) {
			header := append([]byte{byte(guest.KindJSON)}, bytes.Repeat([]byte{0xFF}, 12)...)
			_, _ = port.Write(muxFrame(muxData, firstStream, header))
		}), run, givenUp},
		{"OpensStreams", rawAtStart(func(port net.Conn) {
			var id uint32
			flood(standInHangTimeout, func() error {
				id += 2
				_, err := port.Write(muxFrame(muxOpen, id, nil))
				return err
			})
		}), run, givenUp},
		{"OutputFromTheFuture", output(1<<62, 1), run, "lost"},
		{"OutputBeforeItsStart", output(-1, 1), run, "lost"},
		{"OversizedOutput", output(0, guest.MaxData+1), run, "lost"},
		{"EndlessEmptyOutput", script{follow: endlessly(guest.Message{Kind: guest.KindOutput})}.serve, run, "lost"},
		{"HugeExitCode", exiting(guest.Exit{Code: math.MaxInt}), run, "lost"},
		{"NegativeUsage", exiting(guest.Exit{CPU: -1, PeakMemory: math.MinInt64}), run, "lost"},
		{"MarkupForASignal", exiting(guest.Exit{Signal: "<b>\r\n"}), run, "lost"},
		{"AcknowledgesInputNeverSent", script{follow: sending(
			guest.Message{Kind: guest.KindInputAck, Offset: math.MaxInt64},
			guest.Message{Kind: guest.KindInputAck, Offset: math.MinInt64},
		)}.serve, kill, "killed"},
		{
			"DeclaresItsSessionDeleted", script{start: replyWith(guest.Reply{Code: protocol.ErrSessionDeleted})}.serve,
			run, "start_failed",
		},
	}
}

func floodingLies() []lie {
	emptyEntries := jsonMessage(`{"list":{"files":[{}%s]}}`, strings.Repeat(",{}", 600_000))
	pastItsTimeout := func(name string, m guest.Message) lie {
		const timeout = time.Millisecond
		agent := script{follow: func(s *guest.Stream) {
			next := m
			flood(timeout+standInHangTimeout, func() error {
				err := s.Send(next)
				next.Offset += int64(len(next.Data))
				return err
			})
		}}
		// The flood may also crowd out the answers that show the guest to be alive.
		return lie{name, agent.serve, commandWithin(timeout), "timed_out lost"}
	}
	return []lie{
		pastItsTimeout("EndlessOutput", guest.Message{Kind: guest.KindOutput, Data: make([]byte, guest.MaxData)}),
		pastItsTimeout("EndlessTinyOutput", guest.Message{Kind: guest.KindOutput + 1, Data: []byte{0}}),
		pastItsTimeout("EndlessInputAcks", guest.Message{Kind: guest.KindInputAck}),
		{"EndlessTinyFrames", rawAtStart(func(port net.Conn) {
			frames := bytes.Repeat(muxFrame(muxData, 1001, []byte{0}), 100)
			flood(standInHangTimeout, func() error {
				_, err := port.Write(frames)
				return err
			})
		}), commandWithin(0), "lost session_crashed"},
		{"ListThatSwellsWhenDecoded", script{file: sending(emptyEntries)}.serve, fileCall(guest.OpList), "interrupted"},
	}
}
