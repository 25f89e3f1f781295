package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

const (
	cellStart = `data: {"type":"start","id":1,"cell":{"id":"c","generation":3,"status":"running"}}` + "\n\n"
	cellOut   = `data: {"type":"stdout","id":5,"text":"one\n"}` + "\n\n"
	cellRest  = `data: {"type":"stderr","id":6,"text":"two"}` + "\n\n: heartbeat\n\n" +
		`data: {"type":"result","id":7,"result":{"main":true,"text/plain":"42","image/png":"UE5H",` +
		`"application/vnd.berth.table+json":{"columns":["a"]}}}` + "\n\n" +
		`data: {"type":"error","id":8,"error":{"name":"E"}}` + "\n\n" +
		`data: {"type":"end","id":9,"cell":{"id":"c","generation":3,"status":"error"}}` + "\n\n"
)

func drain(requests chan string) []string {
	var all []string
	for len(requests) > 0 {
		all = append(all, <-requests)
	}
	return all
}

func TestACellRunsOnceAndReportsOnceAcrossCuts(t *testing.T) {
	requests := make(chan string, 8)
	ids := make(chan string, 8)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var body protocol.CodeRequest
		if json.NewDecoder(r.Body).Decode(&body) == nil {
			ids <- body.ID
		}
		requests <- r.Method + " " + r.URL.RawQuery + " " + r.Header.Get("Last-Event-ID")
		switch len(requests) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			fmt.Fprint(w, ": heartbeat\n\n")
		case 3:
			fmt.Fprint(w, cellStart+cellOut+cellRest[:20])
		default:
			fmt.Fprint(w, cellRest)
		}
	})
	var told strings.Builder
	onResult := func(r protocol.CellResult) error {
		_, err := told.Write(r.Bytes(protocol.MIMEPNG))
		return err
	}
	options := CodeOptions{Stdout: &told, Stderr: &told, OnResult: onResult}
	got, err := c.RunCode(t.Context(), "s_1", protocol.CodeRequest{Code: "x"}, options)
	check(t, err)
	if told.String() != "one\ntwoPNG" || got.Stdout != "one\n" || got.Stderr != "two" || got.Text() != "42" {
		t.Errorf("it told %q, and returned %+v", &told, got)
	}
	if got.Status != protocol.CellFailed || got.Error.Name != "E" || got.Results[0].Table().Columns[0] != "a" {
		t.Errorf("it returned %+v", got)
	}
	want := []string{"POST stream=true ", "POST stream=true ", "GET stream=true 0", "GET generation=3&stream=true 5"}
	if asked := drain(requests); !slices.Equal(asked, want) {
		t.Errorf("it asked %q", asked)
	}
	if sent := drain(ids); sent[0] == "" || sent[0] != sent[1] {
		t.Errorf("the cell's ids were %q", sent)
	}
}

type writerFunc func() error

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f() }

func TestACellThatIsGivenUpOnIsInterrupted(t *testing.T) {
	requests := make(chan string, 8)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests <- r.URL.Path
		if strings.HasSuffix(r.URL.Path, "/interrupt") {
			return
		}
		fmt.Fprint(w, cellStart+cellOut)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	errFull := errors.New("full")
	for _, want := range []error{context.Canceled, errFull} {
		ctx, cancel := context.WithCancel(t.Context())
		giveUp := writerFunc(func() error {
			if errors.Is(want, errFull) {
				return errFull
			}
			cancel()
			return nil
		})
		_, err := c.RunCode(ctx, "s_1", protocol.CodeRequest{ID: "c"}, CodeOptions{Stdout: giveUp})
		cancel()
		asked := drain(requests)
		if !errors.Is(err, want) || len(asked) != 2 || asked[1] != "/v1/sessions/s_1/code/c/interrupt" {
			t.Errorf("got %v, want %v; it asked %q", err, want, asked)
		}
	}
}
