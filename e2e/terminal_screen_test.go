package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// inXterm returns the text, cursor and modes of a 200×50 xterm.js that has been sent the output.
func inXterm(t testing.TB, output []byte) string {
	t.Helper()
	cmd := exec.CommandContext(bounded(t), servers.Require(t, "node"), "-e", `
		const term = new (require("@xterm/headless").Terminal)({ cols: 200, rows: 50, allowProposedApi: true })
		term.write(require("fs").readFileSync(0), () => {
			const b = term.buffer.active
			for (let y = 0; y < term.rows; y++) console.log(b.getLine(b.baseY + y).translateToString().trimEnd())
			console.log(b.type, b.cursorX, b.cursorY, JSON.stringify(term.modes))
		})`)
	cmd.Dir, cmd.Stdin = "../web", bytes.NewReader(output)
	screen, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, screen)
	}
	return string(screen)
}

func TestNewTabShowsVimPastTheRetainedLog(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: 1 << 20}})
	vim := protocol.ProcessRequest{ID: "vim", PTY: &protocol.Size{Cols: 200, Rows: 50}, Command: `
		perl -e 'printf "%s\n", "line$_ " x 19 for 1..12000' > long
		exec vim -N -u NONE -n -c 'set mouse=a ttymouse=sgr autoindent' long`}
	first := startOn(t, connect(t, u.client, id), vim, client.AttachOptions{})
	first.send(`:for i in range(220) | exe "normal! \<C-F>" | redraw | endfor | echo "scrol" . "led"` + "\r")
	var whole []byte
	for !bytes.Contains(whole[max(0, len(whole)-70_000):], []byte("scrolled")) {
		whole = append(whole, first.skipTo(client.EventOutput).Data...)
	}
	if _, err := u.client.Output(bounded(t), id, "vim", client.OutputOptions{}); !errors.Is(err, protocol.ErrOutputTrimmed) {
		t.Fatalf("after %d bytes the start of the log gives %v", len(whole), err)
	}

	tab := viewOn(t, u.client, id, "vim", client.AttachOptions{Screen: true})
	screen := tab.skipTo(client.EventScreen)
	for int64(len(whole)) < screen.Offset {
		whole = append(whole, first.skipTo(client.EventOutput).Data...)
	}
	got, want := inXterm(t, screen.Data), inXterm(t, whole[:screen.Offset])
	if got != want {
		t.Errorf("the new tab shows\n%s\nand the old one\n%s", got, want)
	}
	for _, mode := range []string{"alternate", `"bracketedPasteMode":true`, `"mouseTrackingMode":"drag"`} {
		if !strings.Contains(got, mode) {
			t.Errorf("the new tab lacks %s", mode)
		}
	}
	if !bytes.Contains(screen.Data, []byte("1006h")) {
		t.Error("the new tab would report the mouse in another encoding")
	}
	// Click on the first cell of row 10, paste there, and have vim say what that line now starts with.
	tab.send("\x1b[<0;1;10M\x1b[<0;1;10mi\x1b[200~pasted \x1b[201~\x1b:echo 'got<' . getline('.')[:20] . '>'\r")
	line := "pasted " + strings.Split(got, "\n")[9]
	tab.expect("got<" + line[:21] + ">")
}

func TestGapsSayHowMuchWasMissed(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: 1 << 20}})
	const lines = 400_000
	whole := countedLines(lines)
	slow := startOn(t, connect(t, u.client, id), inTerminal("seq", fmt.Sprint("seq ", lines, " | cat")), client.AttachOptions{Screen: true, From: &protocol.Position{}})
	// Its only reader has stalled, so after a while the terminal runs free.
	u.awaitProcess(t, id, "seq", "has ended", hasEnded)
	u.pause(t, id)

	gap := slow.skipTo(client.EventGap)
	if before := int64(len(slow.unread)); slow.unread != whole[:before] || before+gap.Missed != gap.Offset {
		t.Fatalf("after %d bytes came %+v", before, gap)
	}
	slow.unread = ""
	screen := slow.skipTo(client.EventScreen)
	earlier := strings.Fields(whole[gap.Offset-30 : gap.Offset])[1]
	if screen.Offset != gap.Offset || !bytes.Contains(screen.Data, []byte(earlier)) {
		t.Errorf("the screen after the gap is at %d, and should show %s", screen.Offset, earlier)
	}
	if rest, _ := slow.toExit(); rest != whole[gap.Offset:] || len(rest) < 1<<20 {
		t.Errorf("%d bytes followed the gap at %d, of %d", len(rest), gap.Offset, len(whole))
	}
	late := viewOn(t, u.client, id, "seq", client.AttachOptions{From: &protocol.Position{Stdout: 1000}})
	if again := late.skipTo(client.EventGap); again.Offset != gap.Offset || again.Missed != gap.Offset-1000 {
		t.Errorf("a client that returns to byte 1000 is told %+v", again)
	}
	if played, _ := playRecording(t, u.client, id, "seq"); !strings.HasSuffix(played, whole[gap.Offset:]) || !strings.HasPrefix(played, string(screen.Data)) {
		t.Error("the recording is not the screen at the gap and then the retained log")
	}
	u.wantStillAsleep(t, id)
}

func (s *site) wantStillAsleep(t testing.TB, id string) {
	t.Helper()
	if state := s.session(t, id).State; state != protocol.StatePaused {
		t.Fatalf("the session is %s", state)
	}
}

// playRecording returns the output of an asciicast, and each size that it has.
func playRecording(t testing.TB, c *client.Client, id, process string) (output string, sizes []string) {
	t.Helper()
	body, err := c.Recording(bounded(t), id, process)
	must(t, err)
	defer body.Close()
	var header struct{ Version, Width, Height int }
	lines := json.NewDecoder(body)
	if err := lines.Decode(&header); err != nil || header.Version != 2 {
		t.Fatalf("the header is %+v: %v", header, err)
	}
	sizes = []string{fmt.Sprintf("%dx%d", header.Width, header.Height)}
	var played strings.Builder
	for last := 0.0; ; {
		var at float64
		var kind, text string
		err := lines.Decode(&[]any{&at, &kind, &text})
		if errors.Is(err, io.EOF) {
			return played.String(), sizes
		}
		if err != nil || at < last {
			t.Fatalf("an event at %f follows one at %f: %v", at, last, err)
		}
		if last = at; kind == "r" {
			sizes = append(sizes, text)
		} else {
			played.WriteString(text)
		}
	}
}

func TestViewersShareATerminal(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	small, large := protocol.Size{Cols: 100, Rows: 30}, protocol.Size{Cols: 160, Rows: 40}
	a := startOn(t, connect(t, u.client, id), inTerminal("main", ""), client.AttachOptions{Size: &small})
	b := viewOn(t, u.client, id, "main", client.AttachOptions{Screen: true, Size: &large, Passive: true})
	b.commands = 1000
	awaitSize := func(t *testing.T, size protocol.Size) {
		u.awaitProcess(t, id, "main", fmt.Sprint("has the size ", size), func(p *protocol.Process) bool { return *p.PTY == size })
	}

	t.Run("the size follows whoever last typed or resized", func(t *testing.T) {
		a.t, b.t = t, t
		a.want("stty size", "30 100")
		b.want("stty size; echo 'héllo €'", "40 160\nhéllo €")
		for a.skipTo(client.EventSize).Size != large {
			continue
		}
		a.expect("40 160\r\nhéllo €")
		a.want("stty size", "30 100")
		must(t, b.attachment.Resize(protocol.Size{Cols: 90, Rows: 20}))
		awaitSize(t, protocol.Size{Cols: 90, Rows: 20})
	})

	t.Run("the recording has the output and the sizes", func(t *testing.T) {
		played, sizes := playRecording(t, u.client, id, "main")
		if !strings.Contains(played, "40 160\r\nhéllo €") || !strings.Contains(strings.Join(sizes, " "), "100x30 160x40 100x30") {
			t.Errorf("it plays %q at %v", played, sizes)
		}
	})

	t.Run("a tab on a sleeping session shows its screen and then what others do", func(t *testing.T) {
		a.t = t
		u.pause(t, id)
		tab := viewOn(t, u.client, id, "main", client.AttachOptions{Screen: true, Size: &large})
		if screen := tab.skipTo(client.EventScreen); !bytes.Contains(screen.Data, []byte("héllo €")) {
			t.Errorf("the screen is %q", screen.Data)
		}
		must(t, tab.attachment.Resize(protocol.Size{Cols: 120, Rows: 35}))
		// The answer to a later frame shows that the resize has been dealt with.
		_, err := tab.socket.Attach(bounded(t), "main", client.AttachOptions{})
		must(t, err)
		u.wantStillAsleep(t, id)
		a.want("stty size; echo $((6*7))", "30 100\n42")
		tab.expect(`100\r\n42\r\n`)
		tab.awaitState(protocol.StateRunning)
		tab.want("stty size", "35 120")
		tab.wantSameSocket()
	})

	t.Run("a resize during a wake is not undone by the key that caused it", func(t *testing.T) {
		r := u.openRaw(t, u.admin, id)
		r.send(protocol.Frame{Type: protocol.FrameAttach, Channel: 1, ID: "main", Size: &small})
		r.until(protocol.FrameAttached)
		u.pause(t, id)
		for r.until(protocol.FrameSession).Session.State != protocol.StatePaused {
			continue
		}
		r.send(inputFrame(0, "\r"))
		r.until(protocol.FrameSession)
		r.send(protocol.Frame{Type: protocol.FrameResize, Channel: 1, Size: &large})
		awaitSize(t, large)
	})
}
