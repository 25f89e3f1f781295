package terminal

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestNoticeNeverLandsInsideASequence(t *testing.T) {
	pieces := []string{"a", "€", "\x1b[38;5;1m", "\x1b]0;vim\a", "\x1bPq#0\x1b\\", "\x1b(B", "😀", "\x1b[?1049h"}
	output := strings.Join(pieces, "")
	for cut := range len(output) {
		var out strings.Builder
		d := newDisplay(&out, true)
		_ = d.write([]byte(output[:cut]))
		d.setNotice("asleep")
		d.setNotice("")
		_ = d.write([]byte(output[cut:]))

		before, title := "", ""
		for _, piece := range pieces {
			if len(before+piece) > cut {
				break
			}
			before += piece
			if strings.Contains(piece, "vim") {
				title = "vim"
			}
		}
		notice := pushTitle + setTitle("asleep") + setTitle(title) + popTitle
		want := pushTitle + before + notice + output[len(before):]
		if out.String() != want {
			t.Fatalf("cut at %d:\n got %q\nwant %q", cut, out.String(), want)
		}
	}
}

func TestRestoreUndoesOnlyWhatWasLeftOn(t *testing.T) {
	for _, test := range []struct {
		output         string
		leave, cancels bool
		pops           int
	}{
		{"plain", false, false, 1},
		{"\x1b[?1;1049h\x1b[22;0t", true, false, 2},
		{"\x1b[?1049h\x1b[?1049l", false, false, 1},
		{"\x1b[?1049h\x1bc", false, false, 1},
		{"\x1b]52;" + strings.Repeat("x", 2*maxSequenceBytes), false, true, 1},
	} {
		var out strings.Builder
		d := newDisplay(&out, true)
		_ = d.write([]byte(test.output))
		out.Reset()
		d.restore()
		got := out.String()
		if strings.Contains(got, LeaveAlternate) != test.leave ||
			strings.HasPrefix(got, cancelSequence) != test.cancels || strings.Count(got, popTitle) != test.pops {
			t.Errorf("after %.40q: %q", test.output, got)
		}
	}
}

func TestDetachKeyIsSeenWhileInputIsBlocked(t *testing.T) {
	for _, key := range []string{"\x1d", "\x1b[27;5;93~", "\x1b[93;5u"} {
		synctest.Test(t, func(t *testing.T) {
			r, blocked := io.Pipe()
			paste := strings.Repeat("x", 1<<20)
			err := forwardKeys(blocked, strings.NewReader(paste+key+"after"), DefaultDetachKey)
			if !errors.Is(err, ErrDetached) {
				t.Errorf("%q: %v", key, err)
			}
			go func() {
				time.Sleep(time.Second)
				blocked.Close()
			}()
			if got, _ := io.ReadAll(r); string(got) != paste {
				t.Errorf("%q: forwarded %d bytes of %d", key, len(got), len(paste))
			}
		})
	}
}

func TestPipedInputEndsWithCtrlDAfterEachPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var typed strings.Builder
		var printed atomic.Bool
		time.AfterFunc(10*time.Second, func() { printed.Store(true) })
		err := typeAll(ctx, &typed, strings.NewReader("cat"), &printed)
		if err != nil || typed.String() != "cat\n\x04\x04" {
			t.Fatalf("typed %q, %v", typed.String(), err)
		}
	})
}

func TestTheTitleSaysWhyASessionStandsStillOrIsNotStored(t *testing.T) {
	for want, session := range map[string]protocol.Session{
		"restarting":       {State: protocol.StatePausing, Reason: protocol.ReasonRestarted},
		"host's disk":      {State: protocol.StateRunning, Reason: protocol.ReasonHostDiskFull},
		"not being stored": {State: protocol.StateRunning, Reason: protocol.ReasonStoreFailed},
	} {
		if got := statusNotice(client.Status{Session: session}); !strings.Contains(got, want) {
			t.Errorf("%s (%s) reads %q", session.State, session.Reason, got)
		}
	}
	restarted := protocol.Session{State: protocol.StateRunning, Reason: protocol.ReasonRestarted}
	if got := statusNotice(client.Status{Session: restarted}); got != "" {
		t.Errorf("after a restart it reads %q", got)
	}
}
