package fast

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func attachFrame(channel uint32, id string, credit int64) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameAttach, Channel: channel, ID: id, Credit: credit}
}

func TestBadFramesDisturbNobodyElse(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	bystander := u.OpenShell(t, id, "main")
	_, err := u.Client.StartProcess(Bounded(t), id,
		protocol.ProcessRequest{ID: "deaf", Argv: []string{"sleep", "600"}, Stdin: true})
	Must(t, err)

	t.Run("what can be refused leaves the socket open", func(t *testing.T) {
		r := u.OpenRaw(t, u.Admin, id)
		r.Write(websocket.MessageText, []byte(`{"type":"teleport","channel":"somewhere"}`))
		r.WantError(protocol.ErrUnknownFrame, false)
		r.Write(websocket.MessageBinary, append([]byte{99}, make([]byte, 20)...))
		r.WantError(protocol.ErrUnknownFrame, false)
		for _, test := range []struct {
			frame protocol.Frame
			code  protocol.Code
		}{
			{attachFrame(1, "nobody", 0), protocol.ErrProcessNotFound},
			{attachFrame(2, "../main", 0), protocol.ErrInvalidRequest},
			{attachFrame(3, "main", -1), protocol.ErrInvalidRequest},
			{protocol.Frame{Type: protocol.FrameStart, Channel: 4}, protocol.ErrInvalidRequest},
			{StartFrame(5, protocol.ProcessRequest{Argv: []string{"no-such-program"}}, 0), protocol.ErrProgramNotFound},
			{
				protocol.Frame{
					Type: protocol.FrameAttach, Channel: 6, ID: "main", From: &protocol.Position{Stdout: 1 << 40},
				}, protocol.ErrInvalidRequest,
			},
			{
				protocol.Frame{
					Type: protocol.FrameAttach, Channel: 7, ID: "main", From: &protocol.Position{Generation: 9},
				}, protocol.ErrGenerationChanged,
			},
		} {
			r.Send(test.frame)
			r.WantError(test.code, true)
		}
		r.Send(InputFrame(0, "for a closed channel"), protocol.Frame{Type: protocol.FramePing})
		r.Until(protocol.FrameHeartbeat)
		r.Write(websocket.MessageText, []byte(`{"type":"attach","channel":8,"id":"main","newer":{"field":1}}`))
		r.Until(protocol.FrameAttached)
		for channel := range uint32(protocol.MaxChannels) {
			r.Send(attachFrame(9+channel, "main", 0))
		}
		r.WantError(protocol.ErrLimitExceeded, true)
	})

	for name, message := range map[string]string{
		"not JSON":                 `{"type":`,
		"no type":                  `{}`,
		"a field of another shape": `{"type":"credit","channel":"one"}`,
		"a channel never opened":   `{"type":"credit","channel":2,"credit":1}`,
		"a channel used twice":     `{"type":"attach","channel":1,"id":"main"}`,
		"too much credit":          `{"type":"credit","channel":1,"credit":9223372036854775807}`,
		"a resize with no size":    `{"type":"resize","channel":1}`,
		"binary data in text":      `{"type":"input","channel":1}`,
		"a short binary frame":     "\x03\x00\x00",
		"an offset past 2^53":      "\x03\x00\x00\x00\x01\xff\x00\x00\x00\x00\x00\x00\x00x",
		"too much data for a frame": "\x03\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00" + strings.Repeat("x",
			protocol.MaxDataBytes+1),
	} {
		t.Run(name, func(t *testing.T) {
			r := u.OpenRaw(t, u.Admin, id)
			r.Send(attachFrame(1, "main", 1))
			if message[0] == '{' {
				r.Write(websocket.MessageText, []byte(message))
			} else {
				r.Write(websocket.MessageBinary, []byte(message))
			}
			r.WantError(protocol.ErrInvalidFrame, false)
			r.WantClose(protocol.CloseBadRequest, protocol.ErrInvalidFrame)
		})
	}

	t.Run("an oversized frame", func(t *testing.T) {
		r := u.OpenRaw(t, u.Admin, id)
		r.Write(websocket.MessageText, make([]byte, protocol.MaxClientFrame+1))
		r.WantClose(protocol.CloseCode(websocket.StatusMessageTooBig), "")
	})

	t.Run("input past the window", func(t *testing.T) {
		r := u.OpenRaw(t, u.Admin, id)
		r.Send(attachFrame(1, "deaf", 0))
		for n := range int64(10) {
			r.Send(InputFrame(n*protocol.MaxDataBytes, strings.Repeat("x", protocol.MaxDataBytes)))
		}
		r.WantClose(protocol.CloseBadRequest, protocol.ErrInvalidFrame)
	})

	bystander.Want("echo undisturbed", "undisturbed")
	bystander.WantSameSocket()
}

func TestDetachFreesAChannelOfAClientThatDoesNotRead(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	const retained = 1 << 20
	id := u.Create(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: retained}})
	StartOn(t, Connect(t, u.Client, id), protocol.ProcessRequest{ID: "filler", Command: "head -c 1000000 /dev/zero"},
		client.AttachOptions{}).ToExit()
	r := u.OpenRaw(t, u.Admin, id)
	for channel := range uint32(60) {
		r.Send(attachFrame(channel+1, "filler", retained))
	}
	r.Send(StartFrame(61, protocol.ProcessRequest{ID: "big", Command: "head -c 6000000 /dev/zero"}, protocol.MaxCredit))
	u.AwaitProcess(t, id, "big", "has used its first window", func(p *protocol.Process) bool {
		return p.StdoutBytes >= retained/2
	})
	r.Send(protocol.Frame{Type: protocol.FrameDetach, Channel: 61})
	u.AwaitProcess(t, id, "big", "has ended", hasEnded)
}

func TestSocketSaysWhyItEnds(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	attached := func(t *testing.T) (id string, framed, plain *RawSocket) {
		id = u.Create(t, protocol.CreateRequest{})
		framed = u.OpenRaw(t, u.Admin, id)
		framed.Send(StartFrame(1, InTerminal("main", ""), 1024))
		framed.Until(protocol.FrameStdout)
		plain = u.DialRaw(t, u.Admin, id, "terminal?process=main")
		plain.SeePlain("workspace")
		return id, framed, plain
	}

	t.Run("refused", func(t *testing.T) {
		id := u.Create(t, protocol.CreateRequest{})
		u.DialRaw(t, "junk", id, "socket").WantClose(protocol.CloseUnauthorized, protocol.ErrTokenInvalid)
		u.DialRaw(t, u.Token(t, "--tenant", "another"), id, "socket").
			WantClose(protocol.CloseNotFound, protocol.ErrSessionNotFound)
		u.DialRaw(t, u.Admin, id, "terminal?process=nobody").
			WantClose(protocol.CloseNotFound, protocol.ErrProcessNotFound)
	})

	for _, state := range []string{"awake", "asleep"} {
		t.Run("deleted while "+state, func(t *testing.T) {
			id, framed, plain := attached(t)
			if state == "asleep" {
				u.Pause(t, id)
			}
			Must(t, u.Client.DeleteSession(Bounded(t), id))
			for _, r := range []*RawSocket{framed, plain, u.DialRaw(t, u.Admin, id, "socket")} {
				r.WantClose(protocol.CloseDeleted, protocol.ErrSessionDeleted)
			}
		})
	}

	t.Run("its VM is killed", func(t *testing.T) {
		id, framed, plain := attached(t)
		machines := u.Machines()
		if len(machines) != 1 {
			t.Fatalf("the machines are %v", machines)
		}
		Must(t, syscall.Kill(machines[0], syscall.SIGKILL))
		if exit := framed.Until(protocol.FrameExit).Process; exit.Status != protocol.StatusLost {
			t.Errorf("the terminal ended as %+v", exit)
		}
		for _, r := range []*RawSocket{framed, plain, u.DialRaw(t, u.Admin, id, "socket")} {
			r.WantClose(protocol.CloseCrashed, protocol.ErrSessionCrashed)
		}
	})
}

func TestHeartbeatsAndShutdown(t *testing.T) {
	t.Parallel()
	shared := newUp(t)
	usual := shared.OpenRaw(t, shared.Admin, shared.Create(t, protocol.CreateRequest{})).Hello.Heartbeat.Std()
	if usual <= 0 || usual > 20*time.Second {
		t.Errorf("heartbeats every %s are too rare for a proxy that cuts at 60 s", usual)
	}

	// A stall of an interval and a half, on either side, ends a healthy socket.
	const interval = 4 * time.Second
	u := newUp(t, "BERTH_HEARTBEAT="+interval.String())
	id := u.Create(t, protocol.CreateRequest{})
	network := NewSocketProxy(t, u.Site, 3*interval)
	silent := StartOn(t, Connect(t, network.Client, id), InTerminal("main", ""), client.AttachOptions{})
	silent.Run("true")
	u.Pause(t, id)

	plain := network.DialRaw(t, u.Admin, id, "terminal?process=main")
	plainEnded := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			_, _, err = plain.Conn.Read(t.Context())
		}
		plainEnded <- err
	}()
	// It comes last, so by the time that it is given up the other two have been silent for longer.
	dead := u.OpenRaw(t, u.Admin, id)
	dead.Mute = true

	// While a paste waits for a program that does not read, the gateway is not reading either.
	damaged := u.Create(t, protocol.CreateRequest{})
	pasting := u.DialRaw(t, u.Admin, damaged, "terminal")
	pasting.TypePlain("stty raw -echo; echo go$?; sleep 600\r")
	pasting.SeePlain("go0")
	pasting.Write(websocket.MessageBinary, make([]byte, 480<<10))
	Must(t, pasting.Conn.CloseNow())
	Eventually(t, "the gateway lets that client go", func() bool {
		return regexp.MustCompile("socket ended.*" + damaged).MatchString(u.Log.String())
	})

	dead.Until(protocol.FrameHeartbeat)
	dead.WantClose(protocol.CloseTimeout, protocol.ErrHeartbeatTimeout)
	u.WantStillAsleep(t, id)

	u.Pause(t, damaged)
	records, _ := filepath.Glob(filepath.Join(u.Data, "bucket/tenants/default/sessions", damaged, "record*"))
	if len(records) != 1 {
		t.Fatalf("the session's records are %v", records)
	}
	Must(t, os.WriteFile(records[0], []byte("damaged"), 0o600))
	u.DialRaw(t, u.Admin, damaged, "socket").WantClose(protocol.CloseFailed, "")

	silent.WantSameSocket()
	u.Interrupt(t)
	if err := <-plainEnded; int(websocket.CloseStatus(err)) != int(protocol.CloseShutdown) {
		t.Errorf("the silent plain socket ended with %v", err)
	}
}

func TestPlainTerminal(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	r := u.DialRaw(t, u.Admin, id, "terminal?cols=137&rows=43")
	r.TypePlain("stty size; KEPT=yes\r")
	r.SeePlain("43 137")

	u.Pause(t, id)
	list, err := u.Client.Processes(Bounded(t), id)
	Must(t, err)
	second := u.DialRaw(t, u.Admin, id, "terminal?process="+list[0].ID)
	second.SeePlain("43 137")
	u.WantStillAsleep(t, id)
	r.TypePlain("echo kept=$KEPT\r")
	r.SeePlain("kept=yes")
	second.SeePlain("kept=yes")
	Must(t, second.Conn.Close(websocket.StatusNormalClosure, ""))

	r.TypePlain("stty raw -echo; echo go$?; head -c 1200000 | sha256sum; stty sane\r")
	r.SeePlain("go0")
	text, sum := pastedLines()
	go func() { _ = r.Conn.Write(t.Context(), websocket.MessageBinary, []byte(text)) }()
	r.SeePlain(sum)

	Must(t, u.Client.ResizeProcess(Bounded(t), id, list[0].ID, protocol.Size{Cols: 100, Rows: 30}))
	r.TypePlain("stty size; exit 7\r")
	r.SeePlain("30 100")
	r.WantClose(protocol.CloseCode(websocket.StatusNormalClosure), "exited 7")

	killed := u.DialRaw(t, u.Admin, id, "terminal")
	killed.TypePlain("kill -KILL $$\r")
	killed.WantClose(protocol.CloseCode(websocket.StatusNormalClosure), "signaled KILL")

	_, err = u.Client.StartProcess(Bounded(t), id, protocol.ProcessRequest{ID: "command", Command: "true"})
	Must(t, err)
	u.DialRaw(t, u.Admin, id, "terminal?process=command").
		WantClose(protocol.CloseBadRequest, protocol.ErrInvalidRequest)
}
