package client

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestEventsResumeAfterTheLastWholeEvent(t *testing.T) {
	var calls atomic.Int32
	script := []struct {
		after, body string
		refusal     protocol.Code
	}{
		{after: "", body: ":\nid: 1-0\n\n"},
		{after: "1-0", body: ":\nid: 1-0\n\nid: 1-1\ndata: {\"name\":\"a\"}\n\nid: 2-0\ndata: {\"na"},
		{after: "1-1", refusal: protocol.ErrUnavailable},
		{after: "1-1", body: "id: 2-0\r\ndata: {\"name\":\"b\"}\r\n\r\n:\r\nid: 7-0\r\n\r\n"},
		{after: "7-0", refusal: protocol.ErrOutputTrimmed},
	}
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		step := script[calls.Add(1)-1]
		query := r.URL.Query()
		if r.URL.Path != "/v1/events" || query.Get("after") != step.after || query.Get("kind") != "process" {
			t.Errorf("asked for %s, want what follows %q", r.URL, step.after)
		}
		if step.refusal != "" {
			refuse(w, step.refusal)
		}
		fmt.Fprint(w, step.body)
	})
	stream, err := c.Events(t.Context(), EventOptions{Kinds: []protocol.AuditKind{"process"}})
	check(t, err)
	var names []string
	for event, failure := range stream.All(t.Context()) {
		err = failure
		if err == nil {
			names = append(names, event.Name)
		}
	}
	if !slices.Equal(names, []string{"a", "b"}) || !errors.Is(err, protocol.ErrOutputTrimmed) {
		t.Errorf("got %q and then %v", names, err)
	}
}
