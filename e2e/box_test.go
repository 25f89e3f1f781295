package e2e

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// box is a session as an agent loop uses it. Its methods take the test, so that subtests can share one.
type box struct {
	*site
	id string
}

func (s *site) newBox(t testing.TB, request protocol.CreateRequest) box {
	t.Helper()
	return box{s, s.create(t, request)}
}

func (b box) result(t testing.TB, request protocol.ProcessRequest) *protocol.Result {
	t.Helper()
	result, err := b.client.Run(bounded(t), b.id, request, client.WaitOptions{})
	must(t, err)
	return result
}

// prints runs a request that must succeed, and print the text.
func (b box) prints(t testing.TB, request protocol.ProcessRequest, text string) {
	t.Helper()
	result := b.result(t, request)
	wantEnding(t, result, protocol.StatusExited, 0)
	if got := strings.TrimSpace(result.Stdout); got != text {
		t.Fatalf("%s%q printed %q and %q, want %q", request.Command, request.Argv, got, result.Stderr, text)
	}
}

func (b box) want(t testing.TB, command, text string) {
	t.Helper()
	b.prints(t, protocol.ProcessRequest{Command: command}, text)
}

func (b box) begin(t testing.TB, request protocol.ProcessRequest) string {
	t.Helper()
	process, err := b.client.StartProcess(bounded(t), b.id, request)
	must(t, err)
	return process.ID
}

func (b box) wait(t testing.TB, process string) *protocol.Result {
	t.Helper()
	result, err := b.client.Wait(bounded(t), b.id, process, client.WaitOptions{})
	must(t, err)
	return result
}

func (b box) output(t testing.TB, process string, options client.OutputOptions) string {
	t.Helper()
	body, err := b.client.Output(bounded(t), b.id, process, options)
	return readWhole(t, body, err)
}

func (b box) awaitOutput(t testing.TB, process, text string) {
	t.Helper()
	eventually(t, process+" prints "+text, func() bool { return strings.Contains(b.output(t, process, client.OutputOptions{}), text) })
}

// open sends a request for a route of the session, and returns the response before reading its body.
func (b box) open(t testing.TB, method, route string, body io.Reader, headers ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), method, b.url+"/v1/sessions/"+b.id+route, body)
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+b.admin)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func readWhole(t testing.TB, body io.ReadCloser, err error) string {
	t.Helper()
	must(t, err)
	defer body.Close()
	data, err := io.ReadAll(body)
	must(t, err)
	return string(data)
}

// wantEnding checks a status, and an exit code unless that is negative.
func wantEnding(t testing.TB, result *protocol.Result, status protocol.Status, code int) {
	t.Helper()
	if result.Status != status || code >= 0 && (result.ExitCode == nil || *result.ExitCode != code) {
		t.Fatalf("%.200q ended as %s (code %d, signal %q), want %s and %d; stdout %.500q, stderr %.500q",
			result.Command, result.Status, *cmp.Or(result.ExitCode, new(-1)), result.Signal, status, code, result.Stdout, result.Stderr)
	}
}

func wantCode(t testing.TB, err error, code protocol.Code, mentions string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), mentions) {
		t.Fatalf("got %v, want %s that mentions %q", err, code, mentions)
	}
}

// failure drops the value of a call that is meant to fail.
func failure[T any](_ T, err error) error { return err }
