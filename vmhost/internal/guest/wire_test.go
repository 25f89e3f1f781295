package guest

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// releasedAgent plays the first release's agent byte by byte, with none of this package's code or constants.
// Such agents are frozen in stored sessions, so these bytes can never change.
type releasedAgent struct {
	t    *testing.T
	port net.Conn
}

func (a releasedAgent) read(n int) string {
	data := make([]byte, n)
	if _, err := io.ReadFull(a.port, data); err != nil {
		a.t.Errorf("read %d bytes from the host: %v", n, err)
	}
	return string(data)
}

// record returns the payload of the next record, which must be of the kind.
func (a releasedAgent) record(kind byte) string {
	header := []byte(a.read(3))
	payload := a.read(int(binary.BigEndian.Uint16(header[1:])))
	if trailer := a.read(1); header[0] != kind || trailer != "\xa5" {
		a.t.Errorf("a record starts %x and ends %x", header, trailer)
	}
	return payload
}

func (a releasedAgent) expect(frame string) {
	if got := a.record(2); got != frame {
		a.t.Errorf("the host sent %.100q, want %q", got, frame)
	}
}

func (a releasedAgent) send(frames ...string) {
	_, _ = io.WriteString(a.port, strings.Join(frames, ""))
}

func TestHostSpeaksToTheReleasedAgent(t *testing.T) {
	const noOffset = "\x00\x00\x00\x00\x00\x00\x00\x00"
	port := impostor(t, func(port net.Conn) {
		defer port.Close()
		a := releasedAgent{t, port}
		if padding := a.read(32836); strings.Trim(padding, "\x00") != "" {
			t.Error("the padding is not all zeros")
		}
		a.send("stale output", a.record(1))

		// The hello has the time and a seed, so only its outline is fixed.
		a.expect("\x02\x00\x00\x00\x03\x00\x00\x00")
		hello := a.record(2)
		if !strings.Contains(hello, `{"hello":{"now":"`) || !strings.Contains(hello, "\x03\x00\x00\x00\x01"+noOffset) {
			t.Errorf("the hello is %q", hello)
		}
		a.send("\x02\x02\x1a\x00\x03\x00\x00\x00", "\x01"+noOffset+"\x00\x00\x00\x0d", `{"version":1}`)
		a.expect("\x02\x01\x00\x00\x03\x00\x00\x00")

		a.expect("\x02\x00\x00\x00\x05\x00\x00\x00")
		a.expect("\x02\x02\x1b\x00\x05\x00\x00\x00" + "\x01" + noOffset + "\x00\x00\x00\x0e" + `{"outside":{}}`)
		// On a stream of its own it looks a name up, and then sends enough for the host to open its window.
		a.send("\x02\x00\x00\x00\x02\x00\x00\x00")
		a.send("\x02\x02\x1e\x00\x02\x00\x00\x00", "\x01"+noOffset+"\x00\x00\x00\x11", `{"host":"a.test"}`)
		a.expect("\x02\x02\x0f\x00\x02\x00\x00\x00" + "\x01" + noOffset + "\x00\x00\x00\x02{}")
		a.expect("\x02\x01\x00\x00\x02\x00\x00\x00")
		a.send("\x02\x02\x0d\x00\x05\x00\x00\x00", "\x02"+noOffset+"\x00\x01\xff\xf3")
		for _, size := range []uint16{32768, 32768, 32768, 32755} {
			a.send("\x02\x02", string(binary.LittleEndian.AppendUint16(nil, size)), "\x05\x00\x00\x00")
			a.send(strings.Repeat("x", int(size)))
		}
		a.expect("\x02\x04\x08\x00\x05\x00\x00\x00" + "\x00\x00\x02\x00" + "\x00\x00\x08\x00")
	})
	must(t, port.SetDeadline(time.Now().Add(time.Minute)))
	link, err := Connect(t.Context(), port, Hello{})
	must(t, err)
	defer link.Close()
	link.ServeEgress(t.Context(), fakeEgress(func(context.Context, string, int, net.Conn) error { return nil }))
}

func TestMessagesKeepTheirReleasedForm(t *testing.T) {
	kinds := []Kind{
		KindJSON, KindOutput, KindOutputAck, KindInput, KindInputAck, KindCloseInput, KindResize, KindExit,
		KindForget, KindKill, KindData, KindDataAck, KindDataEnd,
	}
	if string(kinds) != "\x01\x02\x04\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f" {
		t.Errorf("the kinds are %d", kinds)
	}
	for released, into := range map[string]any{
		`{"hello":{"now":"2026-01-02T03:04:05Z","seed":"AQ==","hostname":"h","processes":1,"rules":{"no_root":true,
			"read_only_root":true,"files":{"writable":["/w"],"exportable":["/e"]}},"live":[1],"authority":"a",
			"secrets":{"files":[{"name":"n","data":"AQ==","mode":256,"expires_at":"2026-01-02T03:04:05Z"}],"keep":[1]},
			"mounts":[{"path":"/m","read_only":true}]}}`: new(Request),
		`{"start":{"key":1,"command":"c","argv":["a"],"cwd":"/","env":{"A":"b"},"user":"u","stdin":true,
			"pty":{"cols":1,"rows":2},"watch":{"path":"p","recursive":true},"shell":"s","own_env":["A"],
			"secrets":[{"name":"n","data":"AQ==","mode":256}],"secret_env":["A"],"cpu":1}}`: new(Request),
		`{"file":{"op":"read","path":"p","user":"u","to":"t","mode":1,"recursive":true,"cursor":"c",
			"range":{"first":1,"last":2},"limit":1}}`: new(Request),
		`{"status":{"now":"2026-01-02T03:04:05Z"},"follow":{"key":1,"offsets":[1,2],"acked":[3,4]},
			"signal":{"key":1,"name":"INT"},"settle":{},"flush":{},"secrets":{},"changes":{},"export":{},
			"outside":{},"port":1}`: new(Request),
		`{"code":"conflict","detail":"d","version":1,"status":{"cpu":1,"jobs":[1],"ports":[1],"peak_memory":1,
			"disk_used":1,"disk_read":1,"disk_written":1},"changes":{"paths":["/p"],"truncated":true},
			"offset":1,"length":1}`: new(Reply),
		`{"code":1,"signal":"KILL","out_of_memory":true,"out_of_cpu":true,"cpu":1,"peak_memory":1}`: new(Exit),
		`{"host":"a.test","port":1}`: new(egressRequest),
		`{"cols":1,"rows":2}`:        new(protocol.Size),
	} {
		var want bytes.Buffer
		must(t, json.Compact(&want, []byte(released)))
		must(t, json.Unmarshal(want.Bytes(), into))
		if got, _ := json.Marshal(into); !bytes.Equal(got, want.Bytes()) {
			t.Errorf("%s came back as %s", &want, got)
		}
	}
}
