package e2e

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func (s *site) mintFor(t testing.TB, id string, scope protocol.Scope, ttl time.Duration) string {
	t.Helper()
	minted, err := s.client.MintToken(bounded(t), id, protocol.TokenRequest{Scope: scope, TTL: protocol.Duration(ttl)})
	must(t, err)
	return minted.Token
}

func TestWatchTokenOnlyReadsTerminals(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	owner := u.openShell(t, id, "main")
	owner.want("echo $((6*7))", "42")
	startOn(t, owner.socket, protocol.ProcessRequest{ID: "secret", Command: "echo hidden"}, client.AttachOptions{}).toExit()
	token, tiny := u.mintFor(t, id, protocol.ScopeWatch, time.Hour), protocol.Size{Cols: 10, Rows: 5}
	watcher := u.clientFor(t, token)

	tryEverything := func() *rawSocket {
		r := u.openRaw(t, token, id)
		r.send(protocol.Frame{Type: protocol.FrameAttach, Channel: 1, ID: "main", Screen: true, Size: &tiny})
		if screen := r.until(protocol.FrameScreen); !r.hello.ReadOnly || !strings.Contains(string(screen.Data), "42") {
			t.Fatalf("the watcher got %+v and %q", r.hello, screen.Data)
		}
		for _, frame := range []protocol.Frame{
			inputFrame(0, "TYPED=1\r"),
			{Type: protocol.FrameCloseInput, Channel: 1},
			{Type: protocol.FrameResize, Channel: 1, Size: &tiny},
			{Type: protocol.FrameSignal, Channel: 1, Signal: "KILL"},
			startFrame(2, inTerminal("", ""), 0),
			attachFrame(3, "secret", 1024),
		} {
			r.send(frame)
			r.wantError(protocol.ErrForbidden, frame.Channel > 1)
		}

		u.dialRaw(t, token, id, "terminal").wantClose(protocol.CloseForbidden, protocol.ErrForbidden)
		u.dialRaw(t, token, id, "terminal?process=secret").wantClose(protocol.CloseForbidden, protocol.ErrForbidden)
		plain := u.dialRaw(t, token, id, "terminal?process=main&cols=10&rows=5")
		plain.typePlain("TYPED=1\r")
		plain.seePlain("42")

		ctx := bounded(t)
		errorOf := func(_ any, err error) error { return err }
		for name, err := range map[string]error{
			"start":  errorOf(watcher.StartProcess(ctx, id, inTerminal("", ""))),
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
	u.pause(t, id)
	r := tryEverything()
	u.wantStillAsleep(t, id)
	owner.want(`stty size; echo "[$TYPED]"`, "50 200\n[]")
	r.send(protocol.Frame{Type: protocol.FrameCredit, Channel: 1, Credit: 1024})
	r.until(protocol.FrameStdout)
}

// openBriefly returns a socket whose token is about to lapse, and that token. A slow machine gets longer ones.
func (s *site) openBriefly(t testing.TB, id string) (*rawSocket, string) {
	t.Helper()
	for ttl := 3 * time.Second; ttl < patience; ttl *= 2 {
		token := s.mintFor(t, id, protocol.ScopeAttach, ttl)
		r := s.dialRaw(t, token, id, "socket")
		if r.hello = r.next(); time.Until(r.hello.ExpiresAt) > ttl/2 {
			return r, token
		}
	}
	t.Fatal("no token lasted until the socket was open")
	return nil, ""
}

func TestSocketTokens(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	_, err := u.client.StartProcess(bounded(t), id, inTerminal("job", "echo pid $$; while read line; do echo $line $$; done"))
	must(t, err)
	pid := viewOn(t, u.client, id, "job", client.AttachOptions{}).expect(`pid (\d+)\r`)[1]

	for _, state := range []string{"awake", "asleep"} {
		prepare := func(t *testing.T) {
			if state == "asleep" {
				u.pause(t, id)
			}
		}
		t.Run("one lapses and one is renewed while "+state, func(t *testing.T) {
			prepare(t)
			longer, other := u.mintFor(t, id, protocol.ScopeAttach, time.Hour), u.mintFor(t, id, protocol.ScopeWatch, time.Hour)
			renewed, _ := u.openBriefly(t, id)
			renewed.send(protocol.Frame{Type: protocol.FrameToken, Token: longer})
			if at := renewed.until(protocol.FrameRenewed).ExpiresAt; time.Until(at) < 30*time.Minute {
				t.Errorf("it was renewed until %s", at)
			}
			for token, code := range map[string]protocol.Code{other: protocol.ErrForbidden, u.admin: protocol.ErrForbidden, "junk": protocol.ErrTokenInvalid} {
				renewed.send(protocol.Frame{Type: protocol.FrameToken, Token: token})
				renewed.wantError(code, false)
			}

			lapsing, old := u.openBriefly(t, id)
			lapsing.send(attachFrame(1, "job", 1024))
			lapsing.wantError(protocol.ErrTokenExpired, false)
			lapsing.wantClose(protocol.CloseUnauthorized, protocol.ErrTokenExpired)
			u.dialRaw(t, old, id, "socket").wantClose(protocol.CloseUnauthorized, protocol.ErrTokenExpired)
			if _, err := u.clientFor(t, old).Connect(bounded(t), id); !errors.Is(err, protocol.ErrTokenExpired) {
				t.Errorf("with the token in a header: %v", err)
			}

			time.Sleep(time.Until(renewed.hello.ExpiresAt))
			renewed.send(attachFrame(1, "job", 0))
			renewed.until(protocol.FrameAttached)
			if state == "asleep" {
				u.wantStillAsleep(t, id)
			}
			back := viewOn(t, u.clientFor(t, longer), id, "job", client.AttachOptions{})
			back.send(state + "\r")
			back.expect(state + " " + pid + "\r")
		})

		t.Run("all minted are revoked while "+state, func(t *testing.T) {
			prepare(t)
			attach, watch := u.mintFor(t, id, protocol.ScopeAttach, time.Hour), u.mintFor(t, id, protocol.ScopeWatch, time.Hour)
			framed, plain, owner := u.openRaw(t, attach, id), u.dialRaw(t, watch, id, "terminal?process=job"), u.openRaw(t, u.admin, id)
			plain.seePlain("pid")
			following, err := u.clientFor(t, watch).Output(bounded(t), id, "job", client.OutputOptions{Follow: true})
			must(t, err)
			defer following.Close()

			must(t, u.client.RevokeTokens(bounded(t), id))
			framed.wantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
			plain.wantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
			u.dialRaw(t, attach, id, "socket").wantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
			if _, err := io.ReadAll(following); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("followed output ended with %v", err)
			}
			owner.send(attachFrame(1, "job", 0))
			owner.until(protocol.FrameAttached)
			u.openRaw(t, u.mintFor(t, id, protocol.ScopeAttach, time.Hour), id)
			if state == "asleep" {
				u.wantStillAsleep(t, id)
			}
		})
	}
}

// Writes to a client that has stopped reading block, and nothing that guards the session may wait behind them.
func TestRevocationReachesAClientThatDoesNotRead(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	flood := protocol.ProcessRequest{ID: "flood", Command: "head -c 12000000 /dev/zero"}
	startOn(t, connect(t, u.client, id), flood, client.AttachOptions{}).toExit()
	r := u.openRaw(t, u.mintFor(t, id, protocol.ScopeAttach, time.Hour), id)
	for channel := range uint32(8) {
		r.send(attachFrame(channel+1, "flood", protocol.MaxCredit))
	}
	u.pause(t, id)
	_, err := u.client.ResumeSession(bounded(t), id)
	must(t, err)

	must(t, u.client.RevokeTokens(bounded(t), id))
	r.send(startFrame(9, protocol.ProcessRequest{ID: "late", Command: "true"}, 0))
	u.openShell(t, id, "main").run("true")
	r.wantClose(protocol.CloseRevoked, protocol.ErrTokenRevoked)
	if process, err := u.client.Process(bounded(t), id, "late"); !errors.Is(err, protocol.ErrProcessNotFound) {
		t.Errorf("a revoked token started %+v (%v)", process, err)
	}
}
