package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func refuse(w http.ResponseWriter, code protocol.Code) {
	p := code.Errorf("as scripted")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p)
}

func TestNewCleansOrRefusesItsArguments(t *testing.T) {
	c, err := New("\uFEFF http://127.0.0.1:1/berth/\r\n", "\uFEFF a.b.c\r\n")
	if err != nil || c.URL() != "http://127.0.0.1:1/berth" || c.token != "a.b.c" {
		t.Fatalf("New = %+v, %v", c, err)
	}
	for _, bad := range [][2]string{
		{"", "t"}, {"127.0.0.1:1", "t"}, {"ftp://127.0.0.1", "t"}, {"http://u:p@127.0.0.1", "t"},
		{"http://127.0.0.1/?token=t", "t"}, {"http://127.0.0.1", " \n"}, {"http://127.0.0.1", "a\nb"},
	} {
		if _, err := New(bad[0], bad[1]); err == nil {
			t.Errorf("New accepted %q", bad)
		}
	}
}

func TestRetriesRepeatTheSameRequest(t *testing.T) {
	seen := make(chan string, 16)
	var calls atomic.Int32
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var body protocol.ProcessRequest
		_ = json.NewDecoder(r.Body).Decode(&body)
		seen <- r.Header.Get("Idempotency-Key") + body.ID
		switch calls.Add(1) % 3 {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			refuse(w, protocol.ErrUnavailable)
		default:
			fmt.Fprint(w, `{}`)
		}
	})
	_, err := c.CreateSession(t.Context(), protocol.CreateRequest{})
	check(t, err)
	_, err = c.StartProcess(t.Context(), "s_1", protocol.ProcessRequest{Command: "true"})
	check(t, err)
	for range 2 {
		if a, b, c := <-seen, <-seen, <-seen; a == "" || a != b || b != c {
			t.Errorf("one call used the keys %q, %q and %q", a, b, c)
		}
	}
}

func TestAttemptsAreBounded(t *testing.T) {
	get := func(c *Client) error { _, err := c.Session(t.Context(), "s_1"); return err }
	dial := func(c *Client) error { _, err := c.Connect(t.Context(), "s_1"); return err }
	signal := func(c *Client) error { return c.SignalProcess(t.Context(), "s_1", "p", "INT") }
	restart := func(c *Client) error { _, err := c.RestartSession(t.Context(), "s_1"); return err }
	queue := func(c *Client) error {
		_, err := c.CreateSession(t.Context(), protocol.CreateRequest{Queue: protocol.Duration(time.Second)})
		return err
	}
	stray := func(c *Client) error { return c.DeleteSession(t.Context(), "s_1/tokens") }
	for i, test := range []struct {
		call     func(*Client) error
		code     protocol.Code
		attempts int32
	}{
		{get, protocol.ErrUnavailable, maxAttempts},
		{dial, protocol.ErrUnavailable, maxAttempts},
		{get, protocol.ErrSessionNotFound, 1},
		{get, protocol.ErrTokenExpired, 2},
		{dial, protocol.ErrTokenRevoked, 1},
		{signal, protocol.ErrUnavailable, 1},
		{restart, protocol.ErrUnavailable, 1},
		{get, protocol.ErrHostDiskFull, maxAttempts},
		{queue, protocol.ErrHostDiskFull, 1},
		{stray, protocol.ErrInvalidRequest, 0},
	} {
		var calls atomic.Int32
		c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			refuse(w, test.code)
		}, WithTokenSource(secondToken))
		if err := test.call(c); !errors.Is(err, test.code) || calls.Load() != test.attempts {
			t.Errorf("case %d: %v after %d attempts", i, err, calls.Load())
		}
	}
}

func TestResumeAndRestartSendOnlyWhatIsAsked(t *testing.T) {
	seen := make(chan string, 3)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen <- fmt.Sprintf("%s %s%s", r.Method, r.URL.Path, body)
		fmt.Fprint(w, `{}`)
	})
	_, err := c.ResumeSession(t.Context(), "s_1")
	check(t, err)
	_, err = c.ResumeSessionFrom(t.Context(), "s_1", protocol.FromCheckpoint)
	check(t, err)
	_, err = c.RestartSession(t.Context(), "s_1")
	check(t, err)
	for _, want := range []string{
		"POST /v1/sessions/s_1/resume",
		`POST /v1/sessions/s_1/resume{"from":"checkpoint"}`,
		"POST /v1/sessions/s_1/restart",
	} {
		if got := <-seen; got != want {
			t.Errorf("sent %s; want %s", got, want)
		}
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	var calls atomic.Int32
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	_, httpErr := c.Session(t.Context(), "s_1")
	_, socketErr := c.Connect(t.Context(), "s_1")
	for _, err := range []error{httpErr, socketErr} {
		p, ok := errors.AsType[*protocol.Problem](err)
		if !ok || p.Status != http.StatusTemporaryRedirect || calls.Load() != 2 {
			t.Errorf("%v after %d requests", err, calls.Load())
		}
	}
}

func TestSessionsWalksPastEmptyPages(t *testing.T) {
	pages := map[string]string{
		"metadata.k=a%26b":          `{"sessions":[{"id":"a"}],"next_cursor":"1"}`,
		"cursor=1&metadata.k=a%26b": `{"sessions":[],"next_cursor":"2"}`,
		"cursor=2&metadata.k=a%26b": `{"sessions":[{"id":"b"}]}`,
	}
	c := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, pages[r.URL.RawQuery]) })
	var ids []string
	for session, err := range c.Sessions(context.Background(), ListOptions{Metadata: map[string]string{"k": "a&b"}}) {
		check(t, err)
		ids = append(ids, session.ID)
	}
	if !slices.Equal(ids, []string{"a", "b"}) {
		t.Fatalf("listed %v", ids)
	}
}

func TestBackoffGrowsWithinItsBounds(t *testing.T) {
	b := defaultBackoff
	if d := b.delay(0, nil); d > b.first {
		t.Errorf("the first delay is %s", d)
	}
	if d := b.delay(1000, nil); d < b.longest/2 || d > b.longest {
		t.Errorf("a late delay is %s", d)
	}
	if d := b.delay(0, &protocol.Problem{RetryAfter: 2}); d < 2*time.Second {
		t.Errorf("Retry-After: 2 gives %s", d)
	}
}

func TestWaitDrainedBearsWithAMissingHost(t *testing.T) {
	answers := []string{`[{"id":"h","state":"draining"}]`, `[]`, `[{"id":"h","state":"drained"}]`}
	var calls atomic.Int32
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"hosts":%s}`, answers[calls.Add(1)-1])
	})
	host, err := c.WaitDrained(t.Context(), &protocol.Host{ID: "h"})
	if err != nil || host.State != protocol.HostDrained {
		t.Errorf("got %+v, %v", host, err)
	}
}

func TestProgressCountsARetriedUploadOnce(t *testing.T) {
	var calls atomic.Int32
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if calls.Add(1) == 1 {
			refuse(w, protocol.ErrUnavailable)
			return
		}
		fmt.Fprint(w, `{}`)
	})
	var p Progress
	_, err := c.WriteFile(t.Context(), "s_1", "f", strings.NewReader("12345"), WithProgress(&p))
	if err != nil || calls.Load() != 2 || p.Done.Load() != 5 || p.Total.Load() != 5 {
		t.Errorf("%d of %d bytes after %d attempts: %v", p.Done.Load(), p.Total.Load(), calls.Load(), err)
	}
}
