package e2e

import (
	"bytes"
	"errors"
	"os/exec"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// inXterm returns the text, cursor and modes of a 200×50 xterm.js that has been sent the output.
func inXterm(t testing.TB, output []byte) string {
	t.Helper()
	cmd := exec.CommandContext(Bounded(t), servers.Require(t, "node"), "-e", `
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
	id := u.Create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: 1 << 20}})
	vim := protocol.ProcessRequest{ID: "vim", PTY: &protocol.Size{Cols: 200, Rows: 50}, Command: `
		perl -e 'printf "%s\n", "line$_ " x 19 for 1..12000' > long
		exec vim -N -u NONE -n -c 'set mouse=a ttymouse=sgr autoindent' long`}
	first := StartOn(t, Connect(t, u.Client, id), vim, client.AttachOptions{})
	first.Send(`:for i in range(220) | exe "normal! \<C-F>" | redraw | endfor | echo "scrol" . "led"` + "\r")
	var whole []byte
	for !bytes.Contains(whole[max(0, len(whole)-70_000):], []byte("scrolled")) {
		whole = append(whole, first.SkipTo(client.EventOutput).Data...)
	}
	if _, err := u.Client.Output(Bounded(t), id, "vim", client.OutputOptions{}); !errors.Is(err,
		protocol.ErrOutputTrimmed) {
		t.Fatalf("after %d bytes the start of the log gives %v", len(whole), err)
	}

	tab := ViewOn(t, u.Client, id, "vim", client.AttachOptions{Screen: true})
	screen := tab.SkipTo(client.EventScreen)
	for int64(len(whole)) < screen.Offset {
		whole = append(whole, first.SkipTo(client.EventOutput).Data...)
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
	tab.Send("\x1b[<0;1;10M\x1b[<0;1;10mi\x1b[200~pasted \x1b[201~\x1b:echo 'got<' . getline('.')[:20] . '>'\r")
	line := "pasted " + strings.Split(got, "\n")[9]
	tab.Expect("got<" + line[:21] + ">")
}
