package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

// breakAfter answers 200 with text, and then cuts the connection.
func breakAfter(w http.ResponseWriter, text string) {
	fmt.Fprint(w, text)
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

func TestRunAsksAgainWithTheSameIDAfterEachBreak(t *testing.T) {
	const breaks = 2 * maxAttempts
	seen := make(chan string, breaks+3)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var body protocol.ProcessRequest
		_ = json.NewDecoder(r.Body).Decode(&body)
		seen <- r.Method + " " + r.URL.RawQuery + " " + body.ID
		switch n := len(seen); {
		case n <= breaks:
			breakAfter(w, "\n")
		case n == breaks+1:
			fmt.Fprint(w, "\n\n") // a proxy that ends it politely
		case n == breaks+2:
			breakAfter(w, "\n"+`{"status":"exi`)
		default:
			fmt.Fprint(w, "\n"+`{"status":"exited","exit_code":3,"stdout":"?","stdout_base64":"/wA=","stderr":"text"}`)
		}
	})
	result, err := c.Run(t.Context(), "s_1", protocol.ProcessRequest{Command: "x"}, WaitOptions{MaxOutput: 9})
	check(t, err)
	if *result.ExitCode != 3 || string(ResultBytes(result, protocol.Stdout)) != "\xff\x00" ||
		string(ResultBytes(result, protocol.Stderr)) != "text" {
		t.Errorf("the result is %+v", result)
	}
	for first := <-seen; len(seen) > 0; {
		if next := <-seen; next != first || !strings.HasPrefix(first, "POST max_output=9&wait=true p_") {
			t.Fatalf("asked %q, then %q", first, next)
		}
	}
}

func TestWaitGivesUp(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(http.ResponseWriter)
		calls  int32
	}{
		"refused":          {func(w http.ResponseWriter) { refuse(w, protocol.ErrProcessNotFound) }, 1},
		"not a gateway":    {func(w http.ResponseWriter) { fmt.Fprint(w, "<html>") }, 1},
		"cut at once":      {func(w http.ResponseWriter) { breakAfter(w, "") }, maxAttempts},
		"cut after a beat": {func(w http.ResponseWriter) { breakAfter(w, "\n") }, maxWaitBreaks + 1},
	} {
		var calls atomic.Int32
		client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			c.answer(w)
		})
		if _, err := client.Wait(t.Context(), "s_1", "p", WaitOptions{}); err == nil || calls.Load() != c.calls {
			t.Errorf("%s: %v after %d calls, want %d", name, err, calls.Load(), c.calls)
		}
	}
}

func TestWriteStdinSplitsAndResendsAtTheSameOffset(t *testing.T) {
	seen, writers := make(chan string, 8), make(chan string, 8)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		writers <- r.URL.Query().Get("writer")
		if seen <- fmt.Sprint(r.URL.Query().Get("offset"), "+", n, r.URL.Query().Get("close")); len(seen) == 2 {
			refuse(w, protocol.ErrInterrupted)
		}
	})
	input := bytes.Repeat([]byte("x"), protocol.MaxBodyBytes+2)
	check(t, c.WriteStdin(t.Context(), "s_1", "p", input, StdinOptions{Close: true}))
	if got := fmt.Sprintln(<-seen, <-seen, <-seen); got != "0+1048576 1048576+2true 1048576+2true\n" {
		t.Errorf("sent %s", got)
	}
	if a, b, c := <-writers, <-writers, <-writers; a == "" || a != b || b != c {
		t.Errorf("the writers are %q, %q and %q", a, b, c)
	}
}

func TestOutputCanStartAtTheOldestByte(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("offset") {
			refuse(w, protocol.ErrOutputTrimmed)
			return
		}
		w.Header().Set(protocol.OffsetHeader, "70")
		w.Header().Set(protocol.GenerationHeader, "2")
	})
	if _, err := c.Output(t.Context(), "s_1", "p", OutputOptions{}); !errors.Is(err, protocol.ErrOutputTrimmed) {
		t.Errorf("from the start: %v", err)
	}
	output, err := c.Output(t.Context(), "s_1", "p", OutputOptions{Oldest: true})
	check(t, err)
	defer output.Close()
	if output.Offset != 70 || output.Generation != 2 {
		t.Errorf("the output is %+v", output)
	}
}
