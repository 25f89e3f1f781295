package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// idleTab is the socket of a page that shows a session's terminal, and that nobody types in.
type idleTab struct {
	conn       *websocket.Conn
	heartbeats atomic.Int32
	output     Transcript
	ended      atomic.Bool
}

// open sends what the page does, and returns once the screen has been painted.
func (tab *idleTab) open(ctx context.Context, s *Site, id string) (err error) {
	offers := []string{protocol.Subprotocol, protocol.TokenSubprotocol + s.Admin}
	// Olint:bodyclose // Dial owns it.
	tab.conn, _, err = websocket.Dial(ctx, s.URL+"/v1/sessions/"+id+"/socket",
		&websocket.DialOptions{Subprotocols: offers})
	if err != nil {
		return err
	}
	size := &protocol.Size{Cols: 200, Rows: 50}
	frame := StartFrame(1, protocol.ProcessRequest{ID: "main", PTY: size}, 256<<10)
	frame.Screen, frame.Size, frame.Writer = true, size, rand.Text()
	if err := tab.send(ctx, frame); err != nil {
		return err
	}
	return tab.readUntil(ctx, protocol.FrameScreen)
}

func (tab *idleTab) send(ctx context.Context, frame protocol.Frame) error {
	message, isBinary, err := frame.Encode()
	if err != nil {
		return err
	} else if isBinary {
		return tab.conn.Write(ctx, websocket.MessageBinary, message)
	}
	return tab.conn.Write(ctx, websocket.MessageText, message)
}

func (tab *idleTab) readUntil(ctx context.Context, wanted protocol.FrameType) error {
	for {
		kind, message, err := tab.conn.Read(ctx)
		if err != nil {
			return err
		}
		switch frame, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary); {
		case err != nil, frame.Type == wanted:
			return err
		case frame.Type == protocol.FrameError:
			return frame.Problem
		case frame.Type == protocol.FrameHeartbeat:
			tab.heartbeats.Add(1)
		case frame.Type == protocol.FrameStdout:
			_, _ = tab.output.Write(frame.Data)
		}
	}
}

func openIdleTabs(b *testing.B, s *Site, ids []string) []idleTab {
	tabs := make([]idleTab, len(ids))
	var reading sync.WaitGroup
	b.Cleanup(reading.Wait)
	var opening errgroup.Group
	opening.SetLimit(16)
	for i, id := range ids {
		opening.Go(func() error {
			ctx, cancel := context.WithTimeout(b.Context(), Patience)
			defer cancel()
			if err := tabs[i].open(ctx, s, id); err != nil {
				return fmt.Errorf("socket %d: %w", i, err)
			}
			reading.Go(func() {
				_ = tabs[i].readUntil(b.Context(), protocol.FrameExit)
				tabs[i].ended.Store(true)
			})
			return nil
		})
	}
	Must(b, opening.Wait())
	return tabs
}

// ttydKiBEach returns what ttyd's own process takes for each idle socket.
// It has a child for each too, so there are fewer.
func ttydKiBEach(b *testing.B) []float64 {
	const sockets = 300
	ttyd := servers.TTYD(b)
	open := func() *thinSocket {
		terminal := ttydTerminal(b, ttyd, "printf .; exec cat")
		expect(b, terminal, ".")
		return terminal
	}
	defer open().hangUp()
	one := statusMiB(b, ttyd.Pid, "VmRSS")
	for range sockets {
		defer open().hangUp()
	}
	return []float64{(statusMiB(b, ttyd.Pid, "VmRSS") - one) * 1024 / sockets}
}

// BenchmarkParkedSockets holds a socket on each of 10,000 sleeping sessions, through one gateway with the default
// heartbeat.
func BenchmarkParkedSockets(b *testing.B) {
	const heartbeat, periods = 20 * time.Second, 2
	stored, redis := sleepersOf(b, manySleepers), servers.Redis(b)
	common := []string{"--data", stored.data, "--redis", redis.URL, "--listen", "127.0.0.1:0", withMetrics}
	vmhost := start(b, append([]string{"vmhost", "--bucket", filepath.Join(stored.data, "bucket")}, common...)...)
	vmhost.Await(b, `vmhost ready`)
	gateway := start(b, append([]string{"gateway"}, common...)...)
	s := NewSite(b, "http://"+gateway.Await(b, `gateway listening.* address=(\S+)\s`), stored.data)

	empty := statusMiB(b, gateway.Cmd.Process.Pid, "VmRSS")
	tabs := openIdleTabs(b, s, stored.ids)
	Eventually(b, "every socket is parked", func() bool { return metric(b, vmhost, "berth_open_sockets") == 0 })
	requests := metric(b, vmhost, "berth_requests_total")
	began, used := time.Now(), metric(b, gateway, "process_cpu_seconds_total")
	var kib []float64
	for time.Since(began) < periods*heartbeat {
		time.Sleep(time.Second)
		kib = append(kib, (statusMiB(b, gateway.Cmd.Process.Pid, "VmRSS")-empty)*1024/manySleepers)
	}
	cpu := 100 * (metric(b, gateway, "process_cpu_seconds_total") - used) / time.Since(began).Seconds()
	requests = metric(b, vmhost, "berth_requests_total") + metric(b, vmhost, "berth_open_sockets") - requests
	if machines := vmhost.Machines(); len(machines) > 0 {
		b.Fatalf("the sockets woke the machines %v", machines)
	}
	for i := range tabs {
		if beats := tabs[i].heartbeats.Load(); tabs[i].ended.Load() || beats < periods {
			b.Fatalf("socket %d had %d heartbeats, and has ended: %t", i, beats, tabs[i].ended.Load())
		}
	}

	typist, answer := &tabs[len(tabs)/2], "yes-42"
	Must(b, typist.send(Bounded(b), InputFrame(0, "echo $KEPT-$((6*7))\n")))
	Eventually(b, "a keystroke wakes its session", func() bool {
		return strings.Contains(typist.output.String(), answer)
	})
	gateway.Kill()
	vmhost.Interrupt(b)

	const name = "10,000 sockets on sleeping sessions: "
	record(b,
		figures.Of(name+"the gateway's memory for each", "KiB", kib).Versus("ttyd, without its children",
			ttydKiBEach(b)).Within(24),
		figures.Of(name+"the gateway's CPU", "% of a core", []float64{cpu}).Within(2),
		figures.Of(name+"work for the vmhost", "requests", []float64{requests}).Within(0),
	)
}
