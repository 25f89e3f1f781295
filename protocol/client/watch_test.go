package client

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

const readyLine = `{"op":"ready"}` + "\n"

// startWatch answers a watch's start with these frames.
func (p *peer) startWatch(frames ...frame) (w *Watcher, id string, err error) {
	done := async(func() (err error) {
		w, err = p.socket.Watch(p.ctx, protocol.Watch{Path: "src"})
		return err
	})
	id = p.expect(protocol.FrameStart).Request.ID
	running := &protocol.Process{ID: id, Generation: 1, Status: protocol.StatusRunning}
	p.send(frame{Type: protocol.FrameAttached, Process: running})
	p.send(frames...)
	err = <-done
	return w, id, err
}

func TestWatchYieldsChangesAndKillsItsProcess(t *testing.T) {
	s, p := connect(t, frame{})
	first := readyLine + `{"op":"create","pa`
	second := `th":"/a"}` + "\n" + `{"op":"wri`
	w, id, err := p.startWatch(stdout(0, first))
	check(t, err)
	p.send(stdout(int64(len(first)), second),
		frame{Type: protocol.FrameGap, Stream: protocol.Stdout, Offset: 500, Missed: 1},
		stdout(500, `/torn"}`+"\n"+`{"op":"remove","path":"/b"}`+"\n"))
	changes := []protocol.FileChange{{Op: "create", Path: "/a"}, {Op: "overflow"}, {Op: "remove", Path: "/b"}}
	for _, want := range changes {
		if got, err := w.Next(s.ctx); err != nil || got != want {
			t.Fatalf("Next = %+v, %v; want %+v", got, err, want)
		}
	}

	requests := make(chan string, 1)
	check(t, s.socket.Close())
	s.socket.client = serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests <- r.URL.Path
		fmt.Fprint(w, "{}")
	})
	check(t, w.Close())
	if len(requests) != 1 || <-requests != "/v1/sessions/s_1/processes/"+id+"/kill" {
		t.Error("the process was not killed")
	}
}

func TestWatchThatEndsSaysWhy(t *testing.T) {
	_, p := connect(t, frame{})
	_, _, err := p.startWatch(frame{Type: protocol.FrameStderr, Data: []byte("too many folders\n")},
		frame{Type: protocol.FrameExit, Process: &protocol.Process{Status: protocol.StatusExited}})
	if !errors.Is(err, protocol.ErrProcessEnded) || !strings.Contains(err.Error(), "too many folders") {
		t.Fatal(err)
	}
}
