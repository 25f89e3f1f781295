package harness

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// Box is a session as an agent loop uses it. Its methods take the test, so that subtests can share one.
type Box struct {
	*Site
	ID string
}

func (b Box) Result(t testing.TB, request protocol.ProcessRequest) *protocol.Result {
	t.Helper()
	result, err := b.Client.Run(Bounded(t), b.ID, request, client.WaitOptions{})
	Must(t, err)
	return result
}

// Prints runs a request that must succeed, and print the text.
func (b Box) Prints(t testing.TB, request protocol.ProcessRequest, text string) {
	t.Helper()
	result := b.Result(t, request)
	WantEnding(t, result, protocol.StatusExited, 0)
	if got := strings.TrimSpace(result.Stdout); got != text {
		t.Fatalf("%s%q printed %q and %q, want %q", request.Command, request.Argv, got, result.Stderr, text)
	}
}

func (b Box) Want(t testing.TB, command, text string) {
	t.Helper()
	b.Prints(t, protocol.ProcessRequest{Command: command}, text)
}

func (b Box) Begin(t testing.TB, request protocol.ProcessRequest) string {
	t.Helper()
	process, err := b.Client.StartProcess(Bounded(t), b.ID, request)
	Must(t, err)
	return process.ID
}

func (b Box) Wait(t testing.TB, process string) *protocol.Result {
	t.Helper()
	result, err := b.Client.Wait(Bounded(t), b.ID, process, client.WaitOptions{})
	Must(t, err)
	return result
}

func (b Box) Output(t testing.TB, process string, options client.OutputOptions) string {
	t.Helper()
	body, err := b.Client.Output(Bounded(t), b.ID, process, options)
	return ReadWhole(t, body, err)
}

func (b Box) AwaitOutput(t testing.TB, process, text string) {
	t.Helper()
	Eventually(t, process+" prints "+text, func() bool {
		return strings.Contains(b.Output(t, process, client.OutputOptions{}), text)
	})
}

// Open sends a request for a route of the session, and returns the response before reading its body.
func (b Box) Open(t testing.TB, method, route string, body io.Reader, headers ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(Bounded(t), method, b.URL+"/v1/sessions/"+b.ID+route, body)
	Must(t, err)
	request.Header.Set("Authorization", "Bearer "+b.Admin)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// WantEnding checks a status, and an exit code unless that is negative.
func WantEnding(t testing.TB, result *protocol.Result, status protocol.Status, code int) {
	t.Helper()
	if result.Status != status || code >= 0 && (result.ExitCode == nil || *result.ExitCode != code) {
		t.Fatalf("%.200q ended as %s (code %d, signal %q), want %s and %d; stdout %.500q, stderr %.500q",
			result.Command, result.Status, *cmp.Or(result.ExitCode,
				new(-1)), result.Signal, status, code, result.Stdout, result.Stderr)
	}
}

type Job = protocol.ProcessRequest

func (b Box) Put(t testing.TB, path, content string, options ...client.FileOption) error {
	return Failure(b.Client.WriteFile(Bounded(t), b.ID, path, strings.NewReader(content), options...))
}

func (b Box) Get(t testing.TB, path string, options ...client.FileOption) string {
	t.Helper()
	file, err := b.Client.ReadFile(Bounded(t), b.ID, path, options...)
	return ReadWhole(t, file, err)
}

func TarOf(t testing.TB, headers ...tar.Header) io.Reader {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		Must(t, w.WriteHeader(&header))
		Must(t, Failure(w.Write(bytes.Repeat([]byte("x"), int(header.Size)))))
	}
	Must(t, w.Close())
	return bytes.NewReader(archive.Bytes())
}
