package fast

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// daemon calls what E2B's SDKs take for the daemon of one sandbox.
type daemon struct {
	Box
	token string
}

func daemonOf(s *Site, sandbox sandboxReply) daemon {
	return daemon{Box{Site: s, ID: sandbox.session()}, sandbox.EnvdAccessToken}
}

// createWithoutSudo is for watches, which otherwise run as root: a guest of this tier cannot.
func (k keyHolder) createWithoutSudo(t *testing.T) sandboxReply {
	b := k.NewBox(t, protocol.CreateRequest{Sudo: new(false)})
	k.CLI(t, "snapshot", "create", b.ID, "no-sudo")
	return k.create(t, `{"templateID": "no-sudo"}`)
}

func (d daemon) ask(t *testing.T, route, body string, headers ...string) APIReply {
	t.Helper()
	return d.Ask(t, "", route, body, append(headers, "X-Access-Token", d.token)...)
}

// procedurePath takes a name such as "Process/List".
func procedurePath(name string) string {
	service, _, _ := strings.Cut(name, "/")
	return "/" + strings.ToLower(service) + "." + name
}

func (d daemon) unary(t *testing.T, name, message string) APIReply {
	t.Helper()
	return d.ask(t, "POST "+procedurePath(name), message, "Content-Type", "application/json")
}

// succeed returns the JSON of the answer.
func (d daemon) succeed(t *testing.T, name, message string) string {
	t.Helper()
	return string(d.unary(t, name, message).WantStatus(t, http.StatusOK).Body)
}

func (d daemon) fail(t *testing.T, name, message, code string) {
	t.Helper()
	var got connectError
	reply := d.unary(t, name, message)
	if json.Unmarshal(reply.Body, &got) != nil || got.Code != code {
		t.Errorf("%s %s answered %s, want %s", name, message, reply.Body, code)
	}
}

type connectError struct{ Code, Message string }

// streamMessage has the fields of any message of a stream, or of its end.
type streamMessage struct {
	Event struct {
		Start     *struct{ PID int }
		Data      struct{ Stdout, Stderr, PTY []byte }
		End       *processEnd
		Keepalive *struct{}
	}
	Start      *struct{}
	Filesystem watchEvent
	Error      connectError
	last       bool
}

type processEnd struct {
	ExitCode      int
	Exited        bool
	Status, Error string
}

type watchEvent struct {
	Name, Type string
	Entry      *struct{ Size string }
}

type connectStream struct {
	body   io.Reader
	hangUp context.CancelFunc
}

func (d daemon) stream(t *testing.T, name string, messages []string, headers ...string) connectStream {
	t.Helper()
	var framed []byte
	for _, message := range messages {
		framed = binary.BigEndian.AppendUint32(append(framed, 0), uint32(len(message)))
		framed = append(framed, message...)
	}
	ctx, hangUp := context.WithCancel(Bounded(t))
	t.Cleanup(hangUp)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, d.URL+procedurePath(name), bytes.NewReader(framed))
	Must(t, err)
	headers = append(headers, "Content-Type", "application/connect+json", "X-Access-Token", d.token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return connectStream{response.Body, hangUp}
}

func (s connectStream) next(t *testing.T) (message streamMessage) {
	t.Helper()
	var head [5]byte
	Must(t, Failure(io.ReadFull(s.body, head[:])))
	data := make([]byte, binary.BigEndian.Uint32(head[1:]))
	Must(t, Failure(io.ReadFull(s.body, data)))
	Must(t, json.Unmarshal(data, &message))
	message.last = head[0] == 2
	return message
}

// streamOutcome is what a stream had from some point on.
type streamOutcome struct {
	stdout, stderr, pty string
	end                 processEnd
	failure             connectError
}

func (s connectStream) rest(t *testing.T) (outcome streamOutcome) {
	t.Helper()
	var stdout, stderr, pty strings.Builder
	for {
		message := s.next(t)
		if message.last {
			outcome.stdout, outcome.stderr, outcome.pty = stdout.String(), stderr.String(), pty.String()
			outcome.failure = message.Error
			return outcome
		}
		stdout.Write(message.Event.Data.Stdout)
		stderr.Write(message.Event.Data.Stderr)
		pty.Write(message.Event.Data.PTY)
		if message.Event.End != nil {
			outcome.end = *message.Event.End
		}
	}
}
