package fast

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestGapsSayHowMuchWasMissed(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: 1 << 20}})
	const lines = 400_000
	whole := CountedLines(lines)
	slow := StartOn(t, Connect(t, u.Client, id), InTerminal("seq", fmt.Sprint("seq ", lines, " | cat")),
		client.AttachOptions{Screen: true, From: &protocol.Position{}})
	// Its only reader has stalled, so after a while the terminal runs free.
	u.AwaitProcess(t, id, "seq", "has ended", hasEnded)
	u.Pause(t, id)

	gap := slow.SkipTo(client.EventGap)
	if before := int64(len(slow.Unread)); slow.Unread != whole[:before] || before+gap.Missed != gap.Offset {
		t.Fatalf("after %d bytes came %+v", before, gap)
	}
	slow.Unread = ""
	screen := slow.SkipTo(client.EventScreen)
	earlier := strings.Fields(whole[gap.Offset-30 : gap.Offset])[1]
	if screen.Offset != gap.Offset || !bytes.Contains(screen.Data, []byte(earlier)) {
		t.Errorf("the screen after the gap is at %d, and should show %s", screen.Offset, earlier)
	}
	if rest, _ := slow.ToExit(); rest != whole[gap.Offset:] || len(rest) < 1<<20 {
		t.Errorf("%d bytes followed the gap at %d, of %d", len(rest), gap.Offset, len(whole))
	}
	late := ViewOn(t, u.Client, id, "seq", client.AttachOptions{From: &protocol.Position{Stdout: 1000}})
	if again := late.SkipTo(client.EventGap); again.Offset != gap.Offset || again.Missed != gap.Offset-1000 {
		t.Errorf("a client that returns to byte 1000 is told %+v", again)
	}
	played, _ := playRecording(t, u.Client, id, "seq")
	if !strings.HasSuffix(played, whole[gap.Offset:]) || !strings.HasPrefix(played, string(screen.Data)) {
		t.Error("the recording is not the screen at the gap and then the retained log")
	}
	u.WantStillAsleep(t, id)
}

// playRecording returns the output of an asciicast, and each size that it has.
func playRecording(t testing.TB, c *client.Client, id, process string) (output string, sizes []string) {
	t.Helper()
	body, err := c.Recording(Bounded(t), id, process)
	Must(t, err)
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
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	small, large := protocol.Size{Cols: 100, Rows: 30}, protocol.Size{Cols: 160, Rows: 40}
	a := StartOn(t, Connect(t, u.Client, id), InTerminal("main", ""), client.AttachOptions{Size: &small})
	b := ViewOn(t, u.Client, id, "main", client.AttachOptions{Screen: true, Size: &large, Passive: true})
	b.Commands = 1000
	awaitSize := func(t *testing.T, size protocol.Size) {
		u.AwaitProcess(t, id, "main", fmt.Sprint("has the size ", size), func(p *protocol.Process) bool {
			return *p.PTY == size
		})
	}

	t.Run("the size follows whoever last typed or resized", func(t *testing.T) {
		a.T, b.T = t, t
		a.Want("stty size", "30 100")
		b.Want("stty size; echo 'héllo €'", "40 160\nhéllo €")
		for a.SkipTo(client.EventSize).Size != large {
			continue
		}
		a.Expect("40 160\r\nhéllo €")
		a.Want("stty size", "30 100")
		Must(t, b.Attachment.Resize(protocol.Size{Cols: 90, Rows: 20}))
		awaitSize(t, protocol.Size{Cols: 90, Rows: 20})
	})

	t.Run("the recording has the output and the sizes", func(t *testing.T) {
		played, sizes := playRecording(t, u.Client, id, "main")
		if !strings.Contains(played, "40 160\r\nhéllo €") ||
			!strings.Contains(strings.Join(sizes, " "), "100x30 160x40 100x30") {
			t.Errorf("it plays %q at %v", played, sizes)
		}
	})

	t.Run("a tab on a sleeping session shows its screen and then what others do", func(t *testing.T) {
		a.T = t
		u.Pause(t, id)
		tab := ViewOn(t, u.Client, id, "main", client.AttachOptions{Screen: true, Size: &large})
		if screen := tab.SkipTo(client.EventScreen); !bytes.Contains(screen.Data, []byte("héllo €")) {
			t.Errorf("the screen is %q", screen.Data)
		}
		Must(t, tab.Attachment.Resize(protocol.Size{Cols: 120, Rows: 35}))
		// The answer to a later frame shows that the resize has been dealt with.
		_, err := tab.Socket.Attach(Bounded(t), "main", client.AttachOptions{})
		Must(t, err)
		u.WantStillAsleep(t, id)
		a.Want("stty size; echo $((6*7))", "30 100\n42")
		tab.Expect(`100\r\n42\r\n`)
		tab.AwaitState(protocol.StateRunning)
		tab.Want("stty size", "35 120")
		tab.WantSameSocket()
	})

	t.Run("a resize during a wake is not undone by the key that caused it", func(t *testing.T) {
		r := u.OpenRaw(t, u.Admin, id)
		r.Send(protocol.Frame{Type: protocol.FrameAttach, Channel: 1, ID: "main", Size: &small})
		r.Until(protocol.FrameAttached)
		u.Pause(t, id)
		for r.Until(protocol.FrameSession).Session.State != protocol.StatePaused {
			continue
		}
		r.Send(InputFrame(0, "\r"))
		r.Until(protocol.FrameSession)
		r.Send(protocol.Frame{Type: protocol.FrameResize, Channel: 1, Size: &large})
		awaitSize(t, large)
	})
}
