package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func inTerminal(id, command string) protocol.ProcessRequest {
	return protocol.ProcessRequest{ID: id, Command: command, PTY: &protocol.Size{Cols: 80, Rows: 24}}
}

func startOn(t testing.TB, socket *client.Socket, request protocol.ProcessRequest, options client.AttachOptions) *shell {
	t.Helper()
	attachment, err := socket.Start(bounded(t), request, options)
	must(t, err)
	return &shell{t: t, socket: socket, attachment: attachment}
}

// viewOn attaches on a socket of its own.
func viewOn(t testing.TB, c *client.Client, id, process string, options client.AttachOptions) *shell {
	t.Helper()
	socket := connect(t, c, id)
	attachment, err := socket.Attach(bounded(t), process, options)
	must(t, err)
	// Its numbers differ from those of other viewers, whose commands it sees too.
	return &shell{t: t, socket: socket, attachment: attachment, commands: int(attachment.Process().StdoutBytes)}
}

// toExit returns the rest of the output, after which nothing may come.
func (sh *shell) toExit() (string, *protocol.Process) {
	sh.t.Helper()
	output := []byte(sh.unread)
	for ctx := bounded(sh.t); ; {
		event, err := sh.attachment.Next(ctx)
		must(sh.t, err)
		switch event.Kind {
		case client.EventGap:
			sh.t.Fatalf("a gap of %d bytes after %d", event.Missed, len(output))
		case client.EventOutput:
			output = append(output, event.Data...)
		case client.EventExit:
			if late, err := sh.attachment.Next(ctx); !errors.Is(err, io.EOF) {
				sh.t.Fatalf("after the exit came %+v, %v", late, err)
			}
			return string(output), event.Process
		}
	}
}

// skipTo returns the next event of the kind, and keeps the output before it.
func (sh *shell) skipTo(kind client.EventKind) client.Event {
	sh.t.Helper()
	for ctx := bounded(sh.t); ; {
		event, err := sh.attachment.Next(ctx)
		must(sh.t, err)
		if event.Kind == kind {
			return event
		}
		if event.Kind == client.EventOutput {
			sh.unread += string(event.Data)
		}
	}
}

func (s *site) awaitProcess(t testing.TB, id, name, what string, condition func(*protocol.Process) bool) {
	t.Helper()
	eventually(t, name+" "+what, func() bool {
		process, err := s.client.Process(bounded(t), id, name)
		return err == nil && condition(process)
	})
}

func hasEnded(p *protocol.Process) bool { return p.Status != protocol.StatusRunning }

// pastedLines returns 1.2 MB of short lines, and what sha256sum prints for them.
func pastedLines() (text, sum string) {
	lines := numberedBytes(0, 1_200_000)
	return string(lines), fmt.Sprintf("%x  -", sha256.Sum256(lines))
}

func TestTerminalCases(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})

	t.Run("slow lines across three cuts", func(t *testing.T) {
		network := newSocketProxy(t, u.site, patience)
		// A small window keeps most lines on the far side of each cut, however late this test reads.
		slow := inTerminal("", `perl -e '$|=1; for (1..600) { print "$_\n"; select undef, undef, undef, 0.002 }'`)
		sh := startOn(t, connect(t, network.client, id), slow, client.AttachOptions{Window: 256})
		var seen string
		for _, line := range []string{"100", "250", "400"} {
			seen += sh.expect(`(?s)^.*?` + line + `\r\n`)[0]
			network.route(u.site)
		}
		rest, _ := sh.toExit()
		if status, _ := sh.socket.Status(); seen+rest != countedLines(600) || status.Reconnects != 3 {
			t.Errorf("after %d reconnects: %q", status.Reconnects, seen+rest)
		}
	})

	t.Run("exit while away", func(t *testing.T) {
		sh := startOn(t, connect(t, u.client, id), inTerminal("away", "sleep 0.5; echo away; exit 7"), client.AttachOptions{})
		must(t, sh.socket.Close())
		u.awaitProcess(t, id, "away", "has ended", hasEnded)
		if output, exit := viewOn(t, u.client, id, "away", client.AttachOptions{}).toExit(); output != "away\r\n" || *exit.ExitCode != 7 {
			t.Errorf("got %q and %+v", output, exit)
		}
	})

	t.Run("last bytes come before the exit", func(t *testing.T) {
		socket := connect(t, u.client, id)
		for round := range 30 {
			request := protocol.ProcessRequest{Argv: []string{"head", "-c", "50000", "/dev/zero"}}
			if round%3 > 0 {
				request.PTY = &protocol.Size{Cols: 80, Rows: 24}
			}
			if output, _ := startOn(t, socket, request, client.AttachOptions{}).toExit(); len(output) != 50_000 {
				t.Fatalf("round %d gave %d bytes", round, len(output))
			}
		}
	})

	t.Run("a stalled viewer holds up nobody after a wake", func(t *testing.T) {
		stalled := u.openRaw(t, u.admin, id)
		stalled.send(startFrame(1, inTerminal("flood", "yes"), 1<<20))
		u.awaitProcess(t, id, "flood", "has used the credit", func(p *protocol.Process) bool { return p.StdoutBytes >= 1<<20 })
		u.pause(t, id)
		_, err := u.client.ResumeSession(bounded(t), id)
		must(t, err)
		b := viewOn(t, u.client, id, "flood", client.AttachOptions{Screen: true})
		for from := b.skipTo(client.EventScreen).Offset; b.skipTo(client.EventOutput).Offset < from+1<<20; {
			continue
		}
		_, err = u.client.KillProcess(bounded(t), id, "flood")
		must(t, err)
	})

	t.Run("a character split by a reconnect", func(t *testing.T) {
		network := newSocketProxy(t, u.site, patience)
		request := inTerminal("euro", `stty raw -echo; printf '\342\202'; head -c 3 >/tmp/euro; printf '\254'; cat /tmp/euro`)
		sh := startOn(t, connect(t, network.client, id), request, client.AttachOptions{})
		sh.unread = string(sh.skipTo(client.EventOutput).Data)
		sh.send("\xe2")
		tab := viewOn(t, u.client, id, "euro", client.AttachOptions{Screen: true})
		repaint := string(tab.skipTo(client.EventScreen).Data)
		network.route(u.site)
		sh.send("\x82\xac")
		if output, _ := sh.toExit(); output != "€€" {
			t.Errorf("the socket that was cut got %q", output)
		}
		if output, _ := tab.toExit(); !strings.HasSuffix(repaint+output, "€€") {
			t.Errorf("a new tab got %q and %q", repaint, output)
		}
	})

	t.Run("a large paste", func(t *testing.T) {
		sh := u.openShell(t, id, "paste")
		// The line discipline drops echo that is not read in time, so only the file is compared.
		sh.send("echo go$?; cat > f; echo done$?\r")
		sh.expect(`go0`)
		text, sum := pastedLines()
		go func() { _, _ = io.WriteString(sh.attachment, text+"\x04") }()
		for !strings.Contains(sh.unread, "done0") {
			sh.unread = sh.unread[max(0, len(sh.unread)-10):] + string(sh.skipTo(client.EventOutput).Data)
		}
		sh.want("sha256sum < f", sum)
	})

	t.Run("Ctrl-C ends a flood within a window", func(t *testing.T) {
		sh := u.openShell(t, id, "yes")
		sh.send("yes $(printf %0999d)\r")
		// The client takes 1 MB/s, or less if that is not slower than the guest.
		for perByte, behind := time.Microsecond, int64(0); behind < client.DefaultWindow; perByte *= 2 {
			var reached int64
			for until := time.Now().Add(2 * time.Second); time.Now().Before(until); {
				event := sh.skipTo(client.EventOutput)
				reached = event.Offset + int64(len(event.Data))
				time.Sleep(time.Duration(len(event.Data)) * perByte)
			}
			process, err := u.client.Process(bounded(t), id, "yes")
			must(t, err)
			behind = process.StdoutBytes - reached
		}
		sh.send("\x03")
		// Reading now would grant credit, and let the flood race the key. The key must get through without any.
		box{u.site, id}.want(t, "while grep -qsx yes /proc/[0-9]*/comm; do sleep 0.1; done", "")
		after := 0
		for !strings.Contains(sh.unread, "$ ") {
			data := sh.skipTo(client.EventOutput).Data
			after, sh.unread = after+len(data), sh.unread[max(0, len(sh.unread)-1):]+string(data)
		}
		// One window had been granted before the key was pressed.
		if t.Logf("%d bytes followed Ctrl-C", after); after > 2*client.DefaultWindow {
			t.Error("that is more than one further window")
		}
	})

	t.Run("the first size and the last of many", func(t *testing.T) {
		request := protocol.ProcessRequest{ID: "sized", Command: "stty size; read x; stty size", PTY: &protocol.Size{Cols: 137, Rows: 43}}
		r := u.openRaw(t, u.admin, id)
		r.send(startFrame(1, request, 0))
		r.until(protocol.FrameAttached)
		sh := viewOn(t, u.client, id, "sized", client.AttachOptions{})
		sh.expect(`^43 137\r\n`)
		for n := range 50 {
			r.send(protocol.Frame{Type: protocol.FrameResize, Channel: 1, Size: &protocol.Size{Cols: 51 + n, Rows: 11 + n}})
		}
		r.send(inputFrame(0, "\r"))
		sh.expect(`^\r\n60 100\r\n`)
	})

	t.Run("a new client's size replaces a vanished one's", func(t *testing.T) {
		network := newSocketProxy(t, u.site, patience)
		small := client.AttachOptions{Size: &protocol.Size{Cols: 80, Rows: 24}}
		startOn(t, connect(t, network.client, id), inTerminal("grown", ""), small).want("stty size", "24 80")
		network.route(nil)
		viewOn(t, u.client, id, "grown", client.AttachOptions{Screen: true, Size: &protocol.Size{Cols: 200, Rows: 50}}).want("stty size", "50 200")
	})

	t.Run("a reload asks no old question", func(t *testing.T) {
		sh := u.openShell(t, id, "asks")
		sh.send(`printf '\e[6n\e[c\e]11;?\a'; read -sd R at; echo "at ${at#*[}"` + "\r")
		sh.expect(`\x1b\[6n`)
		sh.send("\x1b[5;9R")
		sh.expect(`at 5;9`)
		for range 3 {
			tab := viewOn(t, u.client, id, "asks", client.AttachOptions{Screen: true})
			shown := string(tab.skipTo(client.EventScreen).Data)
			tab.send("echo $((6*7))\r")
			shown += tab.expect(`(?s)^.*42\r\n`)[0]
			for _, question := range []string{"\x1b[6n", "\x1b[c", "\x1b]11;?"} {
				if strings.Contains(shown, question) || !strings.Contains(shown, "at 5;9") {
					t.Fatalf("a new tab was sent %q", shown)
				}
			}
		}
	})
}

func TestCommandsWaitForTheirReaders(t *testing.T) {
	u := sharedUp(t)
	const retained, total = 1 << 20, 6 << 20
	id := u.create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: retained}})
	socket := connect(t, u.client, id)
	stalled := startOn(t, socket, protocol.ProcessRequest{ID: "big", Command: fmt.Sprint("head -c ", total, " /dev/zero")}, client.AttachOptions{})
	u.awaitProcess(t, id, "big", "has used its first window", func(p *protocol.Process) bool { return p.StdoutBytes >= retained/2 })

	// Neither a pause nor a wake by someone else lets it run on, and other channels do not wait for it.
	other := startOn(t, socket, inTerminal("other", ""), client.AttachOptions{})
	for range 5 {
		u.pause(t, id)
		other.awaitState(protocol.StatePaused)
		_, err := u.client.ResumeSession(bounded(t), id)
		must(t, err)
		other.want("echo free", "free")
	}
	if output, _ := stalled.toExit(); len(output) != total {
		t.Errorf("%d bytes of %d", len(output), total)
	}
}

func TestSignalsOvertakeInputAndKeepTheirOrder(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	r := u.openRaw(t, u.admin, id)
	r.send(startFrame(1, protocol.ProcessRequest{Argv: []string{"sleep", "600"}, Stdin: true}, 1024))
	// The pipe takes 64 KiB and the queue behind it 256 KiB, so the last frame is never accepted.
	block := strings.Repeat("x", protocol.MaxDataBytes)
	for n := range int64(6) {
		r.send(inputFrame(n*protocol.MaxDataBytes, block))
		if n < 4 {
			r.until(protocol.FrameAck)
		}
	}
	for range 10 {
		names := []string{"STOP", "CONT", "STOP", "WINCH", "CONT", "WINCH", "STOP", "CONT"}
		for _, name := range names {
			r.send(protocol.Frame{Type: protocol.FrameSignal, Channel: 1, Signal: name})
		}
		for i, name := range names {
			if got := r.until(protocol.FrameSignaled).Signal; got != name {
				t.Fatalf("signal %d was %s, not %s", i, got, name)
			}
		}
	}
	r.send(protocol.Frame{Type: protocol.FrameSignal, Channel: 1, Signal: "TERM"})
	frame := r.next()
	for frame.Type != protocol.FrameExit { // the waiting input may be refused first
		frame = r.next()
	}
	if frame.Process.Signal != "TERM" {
		t.Errorf("it ended as %+v", frame.Process)
	}
}
