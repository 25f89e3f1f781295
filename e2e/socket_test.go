package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestBadFramesDisturbNobodyElse(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	bystander := u.openShell(t, id, "main")
	_, err := u.client.StartProcess(bounded(t), id, protocol.ProcessRequest{ID: "deaf", Argv: []string{"sleep", "600"}, Stdin: true})
	must(t, err)

	t.Run("what can be refused leaves the socket open", func(t *testing.T) {
		r := u.openRaw(t, u.admin, id)
		r.write(websocket.MessageText, []byte(`{"type":"teleport","channel":"somewhere"}`))
		r.wantError(protocol.ErrUnknownFrame, false)
		r.write(websocket.MessageBinary, append([]byte{99}, make([]byte, 20)...))
		r.wantError(protocol.ErrUnknownFrame, false)
		for _, test := range []struct {
			frame protocol.Frame
			code  protocol.Code
		}{
			{attachFrame(1, "nobody", 0), protocol.ErrProcessNotFound},
			{attachFrame(2, "../main", 0), protocol.ErrInvalidRequest},
			{attachFrame(3, "main", -1), protocol.ErrInvalidRequest},
			{protocol.Frame{Type: protocol.FrameStart, Channel: 4}, protocol.ErrInvalidRequest},
			{startFrame(5, protocol.ProcessRequest{Argv: []string{"no-such-program"}}, 0), protocol.ErrProgramNotFound},
			{protocol.Frame{Type: protocol.FrameAttach, Channel: 6, ID: "main", From: &protocol.Position{Stdout: 1 << 40}}, protocol.ErrInvalidRequest},
			{protocol.Frame{Type: protocol.FrameAttach, Channel: 7, ID: "main", From: &protocol.Position{Generation: 9}}, protocol.ErrGenerationChanged},
		} {
			r.send(test.frame)
			r.wantError(test.code, true)
		}
		r.send(inputFrame(0, "for a closed channel"), protocol.Frame{Type: protocol.FramePing})
		r.until(protocol.FrameHeartbeat)
		r.write(websocket.MessageText, []byte(`{"type":"attach","channel":8,"id":"main","newer":{"field":1}}`))
		r.until(protocol.FrameAttached)
		for channel := range uint32(protocol.MaxChannels) {
			r.send(attachFrame(9+channel, "main", 0))
		}
		r.wantError(protocol.ErrLimitExceeded, true)
	})

	for name, message := range map[string]string{
		"not JSON":                  `{"type":`,
		"no type":                   `{}`,
		"a field of another shape":  `{"type":"credit","channel":"one"}`,
		"a channel never opened":    `{"type":"credit","channel":2,"credit":1}`,
		"a channel used twice":      `{"type":"attach","channel":1,"id":"main"}`,
		"too much credit":           `{"type":"credit","channel":1,"credit":9223372036854775807}`,
		"a resize with no size":     `{"type":"resize","channel":1}`,
		"binary data in text":       `{"type":"input","channel":1}`,
		"a short binary frame":      "\x03\x00\x00",
		"an offset past 2^53":       "\x03\x00\x00\x00\x01\xff\x00\x00\x00\x00\x00\x00\x00x",
		"too much data for a frame": "\x03\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00" + strings.Repeat("x", protocol.MaxDataBytes+1),
	} {
		t.Run(name, func(t *testing.T) {
			r := u.openRaw(t, u.admin, id)
			r.send(attachFrame(1, "main", 1))
			if message[0] == '{' {
				r.write(websocket.MessageText, []byte(message))
			} else {
				r.write(websocket.MessageBinary, []byte(message))
			}
			r.wantError(protocol.ErrInvalidFrame, false)
			r.wantClose(protocol.CloseBadRequest, protocol.ErrInvalidFrame)
		})
	}

	t.Run("an oversized frame", func(t *testing.T) {
		r := u.openRaw(t, u.admin, id)
		r.write(websocket.MessageText, make([]byte, protocol.MaxClientFrame+1))
		r.wantClose(protocol.CloseCode(websocket.StatusMessageTooBig), "")
	})

	t.Run("input past the window", func(t *testing.T) {
		r := u.openRaw(t, u.admin, id)
		r.send(attachFrame(1, "deaf", 0))
		for n := range int64(10) {
			r.send(inputFrame(n*protocol.MaxDataBytes, strings.Repeat("x", protocol.MaxDataBytes)))
		}
		r.wantClose(protocol.CloseBadRequest, protocol.ErrInvalidFrame)
	})

	bystander.want("echo undisturbed", "undisturbed")
	bystander.wantSameSocket()
}

func TestDetachFreesAChannelOfAClientThatDoesNotRead(t *testing.T) {
	u := sharedUp(t)
	const retained = 1 << 20
	id := u.create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: retained}})
	startOn(t, connect(t, u.client, id), protocol.ProcessRequest{ID: "filler", Command: "head -c 1000000 /dev/zero"}, client.AttachOptions{}).toExit()
	r := u.openRaw(t, u.admin, id)
	for channel := range uint32(60) {
		r.send(attachFrame(channel+1, "filler", retained))
	}
	r.send(startFrame(61, protocol.ProcessRequest{ID: "big", Command: "head -c 6000000 /dev/zero"}, protocol.MaxCredit))
	u.awaitProcess(t, id, "big", "has used its first window", func(p *protocol.Process) bool { return p.StdoutBytes >= retained/2 })
	r.send(protocol.Frame{Type: protocol.FrameDetach, Channel: 61})
	u.awaitProcess(t, id, "big", "has ended", hasEnded)
}

func TestSocketSaysWhyItEnds(t *testing.T) {
	u := sharedUp(t)
	attached := func(t *testing.T) (id string, framed, plain *rawSocket) {
		id = u.create(t, protocol.CreateRequest{})
		framed = u.openRaw(t, u.admin, id)
		framed.send(startFrame(1, inTerminal("main", ""), 1024))
		framed.until(protocol.FrameStdout)
		plain = u.dialRaw(t, u.admin, id, "terminal?process=main")
		plain.seePlain("workspace")
		return id, framed, plain
	}

	t.Run("refused", func(t *testing.T) {
		id := u.create(t, protocol.CreateRequest{})
		u.dialRaw(t, "junk", id, "socket").wantClose(protocol.CloseUnauthorized, protocol.ErrTokenInvalid)
		u.dialRaw(t, u.token(t, "--tenant", "another"), id, "socket").wantClose(protocol.CloseNotFound, protocol.ErrSessionNotFound)
		u.dialRaw(t, u.admin, id, "terminal?process=nobody").wantClose(protocol.CloseNotFound, protocol.ErrProcessNotFound)
	})

	for _, state := range []string{"awake", "asleep"} {
		t.Run("deleted while "+state, func(t *testing.T) {
			id, framed, plain := attached(t)
			if state == "asleep" {
				u.pause(t, id)
			}
			must(t, u.client.DeleteSession(bounded(t), id))
			for _, r := range []*rawSocket{framed, plain, u.dialRaw(t, u.admin, id, "socket")} {
				r.wantClose(protocol.CloseDeleted, protocol.ErrSessionDeleted)
			}
		})
	}

	t.Run("its VM is killed", func(t *testing.T) {
		id, framed, plain := attached(t)
		machines := u.machines()
		if len(machines) != 1 {
			t.Fatalf("the machines are %v", machines)
		}
		must(t, syscall.Kill(machines[0], syscall.SIGKILL))
		if exit := framed.until(protocol.FrameExit).Process; exit.Status != protocol.StatusLost {
			t.Errorf("the terminal ended as %+v", exit)
		}
		for _, r := range []*rawSocket{framed, plain, u.dialRaw(t, u.admin, id, "socket")} {
			r.wantClose(protocol.CloseCrashed, protocol.ErrSessionCrashed)
		}
	})
}

func TestHeartbeatsAndShutdown(t *testing.T) {
	shared := sharedUp(t)
	usual := shared.openRaw(t, shared.admin, shared.create(t, protocol.CreateRequest{})).hello.Heartbeat.Std()
	if usual <= 0 || usual > 20*time.Second {
		t.Errorf("heartbeats every %s are too rare for a proxy that cuts at 60 s", usual)
	}

	// A stall of an interval and a half, on either side, ends a healthy socket.
	const interval = 4 * time.Second
	u := startUp(t, t.TempDir(), "BERTH_HEARTBEAT="+interval.String(), "BERTH_LOG_LEVEL=debug")
	id := u.create(t, protocol.CreateRequest{})
	network := newSocketProxy(t, u.site, 3*interval)
	silent := startOn(t, connect(t, network.client, id), inTerminal("main", ""), client.AttachOptions{})
	silent.run("true")
	u.pause(t, id)

	plain := network.dialRaw(t, u.admin, id, "terminal?process=main")
	plainEnded := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			_, _, err = plain.conn.Read(t.Context())
		}
		plainEnded <- err
	}()
	// It comes last, so by the time that it is given up the other two have been silent for longer.
	dead := u.openRaw(t, u.admin, id)
	dead.mute = true

	// While a paste waits for a program that does not read, the gateway is not reading either.
	damaged := u.create(t, protocol.CreateRequest{})
	pasting := u.dialRaw(t, u.admin, damaged, "terminal")
	pasting.typePlain("stty raw -echo; echo go$?; sleep 600\r")
	pasting.seePlain("go0")
	pasting.write(websocket.MessageBinary, make([]byte, 480<<10))
	must(t, pasting.conn.CloseNow())
	eventually(t, "the gateway lets that client go", func() bool {
		return regexp.MustCompile("socket ended.*" + damaged).MatchString(u.log.String())
	})

	dead.until(protocol.FrameHeartbeat)
	dead.wantClose(protocol.CloseTimeout, protocol.ErrHeartbeatTimeout)
	u.wantStillAsleep(t, id)

	u.pause(t, damaged)
	records, _ := filepath.Glob(filepath.Join(u.data, "bucket/tenants/default/sessions", damaged, "record*"))
	if len(records) != 1 {
		t.Fatalf("the session's records are %v", records)
	}
	must(t, os.WriteFile(records[0], []byte("damaged"), 0o600))
	u.dialRaw(t, u.admin, damaged, "socket").wantClose(protocol.CloseFailed, "")

	silent.wantSameSocket()
	u.interrupt(t)
	if err := <-plainEnded; int(websocket.CloseStatus(err)) != int(protocol.CloseShutdown) {
		t.Errorf("the silent plain socket ended with %v", err)
	}
}

func TestPlainTerminal(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	r := u.dialRaw(t, u.admin, id, "terminal?cols=137&rows=43")
	r.typePlain("stty size; KEPT=yes\r")
	r.seePlain("43 137")

	u.pause(t, id)
	list, err := u.client.Processes(bounded(t), id)
	must(t, err)
	second := u.dialRaw(t, u.admin, id, "terminal?process="+list[0].ID)
	second.seePlain("43 137")
	u.wantStillAsleep(t, id)
	r.typePlain("echo kept=$KEPT\r")
	r.seePlain("kept=yes")
	second.seePlain("kept=yes")
	must(t, second.conn.Close(websocket.StatusNormalClosure, ""))

	r.typePlain("stty raw -echo; echo go$?; head -c 1200000 | sha256sum; stty sane\r")
	r.seePlain("go0")
	text, sum := pastedLines()
	go func() { _ = r.conn.Write(t.Context(), websocket.MessageBinary, []byte(text)) }()
	r.seePlain(sum)

	must(t, u.client.ResizeProcess(bounded(t), id, list[0].ID, protocol.Size{Cols: 100, Rows: 30}))
	r.typePlain("stty size; exit 7\r")
	r.seePlain("30 100")
	r.wantClose(protocol.CloseCode(websocket.StatusNormalClosure), "exited 7")

	killed := u.dialRaw(t, u.admin, id, "terminal")
	killed.typePlain("kill -KILL $$\r")
	killed.wantClose(protocol.CloseCode(websocket.StatusNormalClosure), "signaled KILL")

	_, err = u.client.StartProcess(bounded(t), id, protocol.ProcessRequest{ID: "command", Command: "true"})
	must(t, err)
	u.dialRaw(t, u.admin, id, "terminal?process=command").wantClose(protocol.CloseBadRequest, protocol.ErrInvalidRequest)
}
