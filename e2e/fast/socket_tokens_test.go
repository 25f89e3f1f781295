package fast

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestWatchTokenOnlyReadsTerminals(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	owner := u.OpenShell(t, id, "main")
	owner.Want("echo $((6*7))", "42")
	StartOn(t, owner.Socket, protocol.ProcessRequest{ID: "secret", Command: "echo hidden"}, client.AttachOptions{}).
		ToExit()
	token, tiny := u.MintFor(t, id, protocol.ScopeWatch, time.Hour), protocol.Size{Cols: 10, Rows: 5}
	watcher := u.ClientFor(t, token)

	tryEverything := func() *RawSocket {
		r := u.OpenRaw(t, token, id)
		r.Send(protocol.Frame{Type: protocol.FrameAttach, Channel: 1, ID: "main", Screen: true, Size: &tiny})
		if screen := r.Until(protocol.FrameScreen); !r.Hello.ReadOnly || !strings.Contains(string(screen.Data), "42") {
			t.Fatalf("the watcher got %+v and %q", r.Hello, screen.Data)
		}
		for _, frame := range []protocol.Frame{
			InputFrame(0, "TYPED=1\r"),
			{Type: protocol.FrameCloseInput, Channel: 1},
			{Type: protocol.FrameResize, Channel: 1, Size: &tiny},
			{Type: protocol.FrameSignal, Channel: 1, Signal: "KILL"},
			StartFrame(2, InTerminal("", ""), 0),
			attachFrame(3, "secret", 1024),
		} {
			r.Send(frame)
			r.WantError(protocol.ErrForbidden, frame.Channel > 1)
		}

		u.DialRaw(t, token, id, "terminal").WantClose(protocol.CloseForbidden, protocol.ErrForbidden)
		u.DialRaw(t, token, id, "terminal?process=secret").WantClose(protocol.CloseForbidden, protocol.ErrForbidden)
		plain := u.DialRaw(t, token, id, "terminal?process=main&cols=10&rows=5")
		plain.TypePlain("TYPED=1\r")
		plain.SeePlain("42")

		ctx := Bounded(t)
		errorOf := func(_ any, err error) error { return err }
		for name, err := range map[string]error{
			"start":  errorOf(watcher.StartProcess(ctx, id, InTerminal("", ""))),
			"kill":   errorOf(watcher.KillProcess(ctx, id, "main")),
			"signal": watcher.SignalProcess(ctx, id, "main", "KILL"),
			"resize": watcher.ResizeProcess(ctx, id, "main", tiny),
			"resume": errorOf(watcher.ResumeSession(ctx, id)),
			"pause":  errorOf(watcher.PauseSession(ctx, id)),
			"delete": watcher.DeleteSession(ctx, id),
			"mint":   errorOf(watcher.MintToken(ctx, id, protocol.TokenRequest{})),
			"record": errorOf(watcher.Process(ctx, id, "secret")),
			"output": errorOf(watcher.Output(ctx, id, "secret", client.OutputOptions{})),
		} {
			if !errors.Is(err, protocol.ErrForbidden) {
				t.Errorf("%s over HTTP: %v", name, err)
			}
		}
		if list, err := watcher.Processes(ctx, id); err != nil || len(list) != 1 || list[0].ID != "main" {
			t.Errorf("the watcher lists %+v, %v", list, err)
		}
		if played, _ := playRecording(t, watcher, id, "main"); !strings.Contains(played, "42") {
			t.Errorf("the watcher's recording is %q", played)
		}
		return r
	}
	tryEverything()
	u.Pause(t, id)
	r := tryEverything()
	u.WantStillAsleep(t, id)
	owner.Want(`stty size; echo "[$TYPED]"`, "50 200\n[]")
	r.Send(protocol.Frame{Type: protocol.FrameCredit, Channel: 1, Credit: 1024})
	r.Until(protocol.FrameStdout)
}

func TestSocketTokens(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	_, err := u.Client.StartProcess(Bounded(t), id,
		InTerminal("job", "echo pid $$; while read line; do echo $line $$; done"))
	Must(t, err)
	pid := ViewOn(t, u.Client, id, "job", client.AttachOptions{}).Expect(`pid (\d+)\r`)[1]

	for _, state := range []string{"awake", "asleep"} {
		prepare := func(t *testing.T) {
			if state == "asleep" {
				u.Pause(t, id)
			}
		}
		t.Run("one lapses and one is renewed while "+state, func(t *testing.T) {
			prepare(t)
			longer := u.MintFor(t, id, protocol.ScopeAttach, time.Hour)
			other := u.MintFor(t, id, protocol.ScopeWatch, time.Hour)
			renewed, _ := u.OpenBriefly(t, id)
			renewed.Send(protocol.Frame{Type: protocol.FrameToken, Token: longer})
			if at := renewed.Until(protocol.FrameRenewed).ExpiresAt; time.Until(at) < 30*time.Minute {
				t.Errorf("it was renewed until %s", at)
			}
			for token, code := range map[string]protocol.Code{
				other: protocol.ErrForbidden, u.Admin: protocol.ErrForbidden, "junk": protocol.ErrTokenInvalid,
			} {
				renewed.Send(protocol.Frame{Type: protocol.FrameToken, Token: token})
				renewed.WantError(code, false)
			}

			lapsing, old := u.OpenBriefly(t, id)
			lapsing.Send(attachFrame(1, "job", 1024))
			lapsing.WantError(protocol.ErrTokenExpired, false)
			lapsing.WantClose(protocol.CloseUnauthorized, protocol.ErrTokenExpired)
			u.DialRaw(t, old, id, "socket").WantClose(protocol.CloseUnauthorized, protocol.ErrTokenExpired)
			if _, err := u.ClientFor(t, old).Connect(Bounded(t), id); !errors.Is(err, protocol.ErrTokenExpired) {
				t.Errorf("with the token in a header: %v", err)
			}

			time.Sleep(time.Until(renewed.Hello.ExpiresAt))
			renewed.Send(attachFrame(1, "job", 0))
			renewed.Until(protocol.FrameAttached)
			if state == "asleep" {
				u.WantStillAsleep(t, id)
			}
			back := ViewOn(t, u.ClientFor(t, longer), id, "job", client.AttachOptions{})
			back.Send(state + "\r")
			back.Expect(state + " " + pid + "\r")
		})

		t.Run("all minted are revoked while "+state, func(t *testing.T) {
			prepare(t)
			attach := u.MintFor(t, id, protocol.ScopeAttach, time.Hour)
			watch := u.MintFor(t, id, protocol.ScopeWatch, time.Hour)
			framed := u.OpenRaw(t, attach, id)
			plain := u.DialRaw(t, watch, id, "terminal?process=job")
			owner := u.OpenRaw(t, u.Admin, id)
			plain.SeePlain("pid")
			following, err := u.ClientFor(t, watch).Output(Bounded(t), id, "job", client.OutputOptions{Follow: true})
			Must(t, err)
			defer following.Close()

			Must(t, u.Client.RevokeTokens(Bounded(t), id))
			framed.WantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
			plain.WantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
			u.DialRaw(t, attach, id, "socket").WantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
			if _, err := io.ReadAll(following); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("followed output ended with %v", err)
			}
			owner.Send(attachFrame(1, "job", 0))
			owner.Until(protocol.FrameAttached)
			u.OpenRaw(t, u.MintFor(t, id, protocol.ScopeAttach, time.Hour), id)
			if state == "asleep" {
				u.WantStillAsleep(t, id)
			}
		})
	}
}

// Writes to a client that has stopped reading block, and nothing that guards the session may wait behind them.
func TestRevocationReachesAClientThatDoesNotRead(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	flood := protocol.ProcessRequest{ID: "flood", Command: "head -c 12000000 /dev/zero"}
	StartOn(t, Connect(t, u.Client, id), flood, client.AttachOptions{}).ToExit()
	r := u.OpenRaw(t, u.MintFor(t, id, protocol.ScopeAttach, time.Hour), id)
	for channel := range uint32(8) {
		r.Send(attachFrame(channel+1, "flood", protocol.MaxCredit))
	}
	u.Pause(t, id)
	_, err := u.Client.ResumeSession(Bounded(t), id)
	Must(t, err)

	Must(t, u.Client.RevokeTokens(Bounded(t), id))
	r.Send(StartFrame(9, protocol.ProcessRequest{ID: "late", Command: "true"}, 0))
	u.OpenShell(t, id, "main").Run("true")
	r.WantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
	if process, err := u.Client.Process(Bounded(t), id, "late"); !errors.Is(err, protocol.ErrProcessNotFound) {
		t.Errorf("a revoked token started %+v (%v)", process, err)
	}
}
