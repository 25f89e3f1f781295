package fast

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func hasEnded(p *protocol.Process) bool { return p.Status != protocol.StatusRunning }

// pastedLines returns 1.2 MB of short lines, and what sha256sum prints for them.
func pastedLines() (text, sum string) {
	lines := NumberedBytes(0, 1_200_000)
	return string(lines), fmt.Sprintf("%x  -", sha256.Sum256(lines))
}

func TestTerminalCases(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})

	t.Run("slow lines across three cuts", func(t *testing.T) {
		network := NewSocketProxy(t, u.Site, Patience)
		// A small window keeps most lines on the far side of each cut, however late this test reads.
		slow := InTerminal("", `perl -e '$|=1; for (1..600) { print "$_\n"; select undef, undef, undef, 0.002 }'`)
		sh := StartOn(t, Connect(t, network.Client, id), slow, client.AttachOptions{Window: 256})
		var seen string
		for _, line := range []string{"100", "250", "400"} {
			seen += sh.Expect(`(?s)^.*?` + line + `\r\n`)[0]
			network.Route(u.Site)
		}
		rest, _ := sh.ToExit()
		if status, _ := sh.Socket.Status(); seen+rest != CountedLines(600) || status.Reconnects != 3 {
			t.Errorf("after %d reconnects: %q", status.Reconnects, seen+rest)
		}
	})

	t.Run("exit while away", func(t *testing.T) {
		sh := StartOn(t, Connect(t, u.Client, id), InTerminal("away", "sleep 0.5; echo away; exit 7"),
			client.AttachOptions{})
		Must(t, sh.Socket.Close())
		u.AwaitProcess(t, id, "away", "has ended", hasEnded)
		if output, exit := ViewOn(t, u.Client, id, "away", client.AttachOptions{}).ToExit(); output != "away\r\n" ||
			*exit.ExitCode != 7 {
			t.Errorf("got %q and %+v", output, exit)
		}
	})

	t.Run("last bytes come before the exit", func(t *testing.T) {
		socket := Connect(t, u.Client, id)
		for round := range 30 {
			request := protocol.ProcessRequest{Argv: []string{"head", "-c", "50000", "/dev/zero"}}
			if round%3 > 0 {
				request.PTY = &protocol.Size{Cols: 80, Rows: 24}
			}
			if output, _ := StartOn(t, socket, request, client.AttachOptions{}).ToExit(); len(output) != 50_000 {
				t.Fatalf("round %d gave %d bytes", round, len(output))
			}
		}
	})

	t.Run("a stalled viewer holds up nobody after a wake", func(t *testing.T) {
		stalled := u.OpenRaw(t, u.Admin, id)
		stalled.Send(StartFrame(1, InTerminal("flood", "yes"), 1<<20))
		u.AwaitProcess(t, id, "flood", "has used the credit", func(p *protocol.Process) bool {
			return p.StdoutBytes >= 1<<20
		})
		u.Pause(t, id)
		_, err := u.Client.ResumeSession(Bounded(t), id)
		Must(t, err)
		b := ViewOn(t, u.Client, id, "flood", client.AttachOptions{Screen: true})
		for from := b.SkipTo(client.EventScreen).Offset; b.SkipTo(client.EventOutput).Offset < from+1<<20; {
			continue
		}
		_, err = u.Client.KillProcess(Bounded(t), id, "flood")
		Must(t, err)
	})

	t.Run("a character split by a reconnect", func(t *testing.T) {
		network := NewSocketProxy(t, u.Site, Patience)
		request := InTerminal("euro",
			`stty raw -echo; printf '\342\202'; head -c 3 >/tmp/euro; printf '\254'; cat /tmp/euro`)
		sh := StartOn(t, Connect(t, network.Client, id), request, client.AttachOptions{})
		sh.Unread = string(sh.SkipTo(client.EventOutput).Data)
		sh.Send("\xe2")
		tab := ViewOn(t, u.Client, id, "euro", client.AttachOptions{Screen: true})
		repaint := string(tab.SkipTo(client.EventScreen).Data)
		network.Route(u.Site)
		sh.Send("\x82\xac")
		if output, _ := sh.ToExit(); output != "€€" {
			t.Errorf("the socket that was cut got %q", output)
		}
		if output, _ := tab.ToExit(); !strings.HasSuffix(repaint+output, "€€") {
			t.Errorf("a new tab got %q and %q", repaint, output)
		}
	})

	t.Run("a large paste", func(t *testing.T) {
		sh := u.OpenShell(t, id, "paste")
		// The line discipline drops echo that is not read in time, so only the file is compared.
		sh.Send("echo go$?; cat > f; echo done$?\r")
		sh.Expect(`go0`)
		text, sum := pastedLines()
		go func() { _, _ = io.WriteString(sh.Attachment, text+"\x04") }()
		for !strings.Contains(sh.Unread, "done0") {
			sh.Unread = sh.Unread[max(0, len(sh.Unread)-10):] + string(sh.SkipTo(client.EventOutput).Data)
		}
		sh.Want("sha256sum < f", sum)
	})

	t.Run("Ctrl-C ends a flood within a window", func(t *testing.T) {
		sh := u.OpenShell(t, id, "yes")
		sh.Send("yes $(printf %0999d)\r")
		// The client takes 1 MB/s, or less if that is not slower than the guest.
		for perByte, behind := time.Microsecond, int64(0); behind < client.DefaultWindow; perByte *= 2 {
			var reached int64
			for until := time.Now().Add(2 * time.Second); time.Now().Before(until); {
				event := sh.SkipTo(client.EventOutput)
				reached = event.Offset + int64(len(event.Data))
				time.Sleep(time.Duration(len(event.Data)) * perByte)
			}
			process, err := u.Client.Process(Bounded(t), id, "yes")
			Must(t, err)
			behind = process.StdoutBytes - reached
		}
		sh.Send("\x03")
		// Reading now would grant credit, and let the flood race the key. The key must get through without any.
		Box{Site: u.Site, ID: id}.Want(t, "while grep -qsx yes /proc/[0-9]*/comm; do sleep 0.1; done", "")
		after := 0
		for !strings.Contains(sh.Unread, "$ ") {
			data := sh.SkipTo(client.EventOutput).Data
			after, sh.Unread = after+len(data), sh.Unread[max(0, len(sh.Unread)-1):]+string(data)
		}
		// One window had been granted before the key was pressed.
		if t.Logf("%d bytes followed Ctrl-C", after); after > 2*client.DefaultWindow {
			t.Error("that is more than one further window")
		}
	})

	t.Run("the first size and the last of many", func(t *testing.T) {
		request := protocol.ProcessRequest{
			ID: "sized", Command: "stty size; read x; stty size", PTY: &protocol.Size{Cols: 137, Rows: 43},
		}
		r := u.OpenRaw(t, u.Admin, id)
		r.Send(StartFrame(1, request, 0))
		r.Until(protocol.FrameAttached)
		sh := ViewOn(t, u.Client, id, "sized", client.AttachOptions{})
		sh.Expect(`^43 137\r\n`)
		for n := range 50 {
			r.Send(protocol.Frame{
				Type: protocol.FrameResize, Channel: 1, Size: &protocol.Size{Cols: 51 + n, Rows: 11 + n},
			})
		}
		r.Send(InputFrame(0, "\r"))
		sh.Expect(`^\r\n60 100\r\n`)
	})

	t.Run("a new client's size replaces a vanished one's", func(t *testing.T) {
		network := NewSocketProxy(t, u.Site, Patience)
		small := client.AttachOptions{Size: &protocol.Size{Cols: 80, Rows: 24}}
		StartOn(t, Connect(t, network.Client, id), InTerminal("grown", ""), small).Want("stty size", "24 80")
		network.Route(nil)
		ViewOn(t, u.Client, id, "grown", client.AttachOptions{Screen: true, Size: &protocol.Size{Cols: 200, Rows: 50}}).
			Want("stty size", "50 200")
	})

	t.Run("a reload asks no old question", func(t *testing.T) {
		sh := u.OpenShell(t, id, "asks")
		sh.Send(`printf '\e[6n\e[c\e]11;?\a'; read -sd R at; echo "at ${at#*[}"` + "\r")
		sh.Expect(`\x1b\[6n`)
		sh.Send("\x1b[5;9R")
		sh.Expect(`at 5;9`)
		for range 3 {
			tab := ViewOn(t, u.Client, id, "asks", client.AttachOptions{Screen: true})
			shown := string(tab.SkipTo(client.EventScreen).Data)
			tab.Send("echo $((6*7))\r")
			shown += tab.Expect(`(?s)^.*42\r\n`)[0]
			for _, question := range []string{"\x1b[6n", "\x1b[c", "\x1b]11;?"} {
				if strings.Contains(shown, question) || !strings.Contains(shown, "at 5;9") {
					t.Fatalf("a new tab was sent %q", shown)
				}
			}
		}
	})
}

func TestCommandsWaitForTheirReaders(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	const retained, total = 1 << 20, 6 << 20
	id := u.Create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: retained}})
	socket := Connect(t, u.Client, id)
	stalled := StartOn(t, socket, protocol.ProcessRequest{
		ID: "big", Command: fmt.Sprint("head -c ", total, " /dev/zero"),
	}, client.AttachOptions{})
	u.AwaitProcess(t, id, "big", "has used its first window", func(p *protocol.Process) bool {
		return p.StdoutBytes >= retained/2
	})

	// Neither a pause nor a wake by someone else lets it run on, and other channels do not wait for it.
	other := StartOn(t, socket, InTerminal("other", ""), client.AttachOptions{})
	for range 5 {
		u.Pause(t, id)
		other.AwaitState(protocol.StatePaused)
		_, err := u.Client.ResumeSession(Bounded(t), id)
		Must(t, err)
		other.Want("echo free", "free")
	}
	if output, _ := stalled.ToExit(); len(output) != total {
		t.Errorf("%d bytes of %d", len(output), total)
	}
}

func TestSignalsOvertakeInputAndKeepTheirOrder(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	r := u.OpenRaw(t, u.Admin, id)
	r.Send(StartFrame(1, protocol.ProcessRequest{Argv: []string{"sleep", "600"}, Stdin: true}, 1024))
	// The pipe takes 64 KiB and the queue behind it 256 KiB, so the last frame is never accepted.
	block := strings.Repeat("x", protocol.MaxDataBytes)
	for n := range int64(6) {
		r.Send(InputFrame(n*protocol.MaxDataBytes, block))
		if n < 4 {
			r.Until(protocol.FrameAck)
		}
	}
	for range 10 {
		names := []string{"STOP", "CONT", "STOP", "WINCH", "CONT", "WINCH", "STOP", "CONT"}
		for _, name := range names {
			r.Send(protocol.Frame{Type: protocol.FrameSignal, Channel: 1, Signal: name})
		}
		for i, name := range names {
			if got := r.Until(protocol.FrameSignaled).Signal; got != name {
				t.Fatalf("signal %d was %s, not %s", i, got, name)
			}
		}
	}
	r.Send(protocol.Frame{Type: protocol.FrameSignal, Channel: 1, Signal: "TERM"})
	frame := r.Next()
	for frame.Type != protocol.FrameExit { // the waiting input may be refused first
		frame = r.Next()
	}
	if frame.Process.Signal != "TERM" {
		t.Errorf("it ended as %+v", frame.Process)
	}
}
