package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// wantChanges reads up to the last of these, which must come in order. It fails at a path that has unwanted in it.
func wantChanges(t *testing.T, w *client.Watcher, unwanted string, changes ...string) {
	t.Helper()
	for ctx := Bounded(t); len(changes) > 0; {
		change, err := w.Next(ctx)
		if err != nil {
			t.Fatalf("waiting for %q: %v", changes[0], err)
		}
		if strings.Contains(change.Path, ".berth-") || strings.Contains(change.Path, unwanted) {
			t.Fatalf("got %+v", change)
		}
		if change.Op+" "+strings.TrimPrefix(change.Path, "/workspace/") == changes[0] {
			changes = changes[1:]
		}
	}
}

func TestWatchesAndShellsDropNothing(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	watch := func(t *testing.T, request protocol.Watch) *client.Watcher {
		w, err := Connect(t, b.Client, b.ID).Watch(Bounded(t), request)
		Must(t, err)
		t.Cleanup(func() { Must(t, w.Close()) })
		return w
	}

	t.Run("a file that is replaced or made anew", func(t *testing.T) {
		Must(t, b.Put(t, "d/f", "zero"))
		file, folder := watch(t, protocol.Watch{Path: "d/f"}), watch(t, protocol.Watch{Path: "d"})
		next := func(op string) {
			t.Helper()
			for _, w := range []*client.Watcher{file, folder} {
				if change, err := w.Next(Bounded(t)); err != nil || change.Op+change.Path != op+"/workspace/d/f" {
					t.Fatalf("got %+v and %v, want %s", change, err, op)
				}
			}
		}
		for range 2 {
			Must(t, b.Put(t, "d/f", "again"))
			next("write")
		}
		b.Want(t, "echo more >> d/f", "")
		next("write")
		b.Want(t, "sed -i s/more/less/ d/f; rm -r d; mkdir d; echo > d/f", "")
		wantChanges(t, file, "sed", "write d/f", "remove d/f", "create d/f", "write d/f")
		wantChanges(t, folder, "none", "remove d", "create d", "create d/f", "write d/f")
		b.Want(t, "mv d old; ln -s old d; : > d/outside; rm d; mkdir d; : > d/inside", "")
		wantChanges(t, folder, "outside", "rename d", "create d/inside")
	})

	t.Run("many folders, some ignored and one unreadable", func(t *testing.T) {
		b.Want(t, `mkdir -p tree/node_modules/a; mkdir -m 0 tree/shut; cd tree; python3 -c 'import os
for i in range(12000): os.makedirs(f"{i//100}/{i}")'`, "")
		w := watch(t, protocol.Watch{Path: "tree", Recursive: true, Ignore: []string{"node_modules/"}})
		b.Want(t, "cd tree; touch node_modules/a/f 0/0/f 119/11999/f; mkdir 0/node_modules; chmod 700 shut", "")
		wantChanges(t, w, "node_modules", "unreadable tree/shut", "create tree/0/0/f", "create tree/119/11999/f",
			"chmod tree/shut")
		b.Want(t, "touch tree/shut/f", "")
		wantChanges(t, w, "node_modules", "create tree/shut/f")
	})

	t.Run("a watch whose owner has gone", func(t *testing.T) {
		socket := Connect(t, b.Client, b.ID)
		request := Job{ID: "left", Watch: &protocol.Watch{Path: "d"}, Pipe: client.NewPipe()}
		request.Pipe.Timeout = protocol.Duration(time.Second)
		Must(t, Failure(socket.Start(Bounded(t), request, client.AttachOptions{})))
		Must(t, socket.Close())
		Eventually(t, "it has gone too", func() bool {
			return errors.Is(Failure(b.Client.Process(Bounded(t), b.ID, "left")), protocol.ErrProcessNotFound)
		})
	})

	t.Run("64 watches that nobody closes", func(t *testing.T) {
		for range 64 {
			socket := Connect(t, b.Client, b.ID)
			Must(t, Failure(socket.Watch(Bounded(t), protocol.Watch{Path: "d"})))
			Must(t, socket.Close())
		}
		b.Want(t, "true", "")
	})

	t.Run("a named shell", func(t *testing.T) {
		in := func(command string) Job { return Job{Shell: "work", Command: command} }
		b.Prints(t, in("mkdir b; cd b; printf -v big %1100000s"), "")
		b.Prints(t, in("echo $PWD ${#big}"), "/workspace/b 1100000")
		if result := b.Result(t, in("cd /; exec true")); !strings.Contains(result.Stderr, "keeps nothing") {
			t.Errorf("after exec, its stderr is %q", result.Stderr)
		}
	})
}

func TestCommandsPastTheRunningOnesWait(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	b.Want(t, "mkfifo gate", "")
	const commands, running = 200, 128
	socket := Connect(t, b.Client, b.ID)
	outputs := make([]string, commands)
	var all errgroup.Group
	for i := range commands {
		request := Job{ID: fmt.Sprint("p", i), Command: fmt.Sprint("[ -e open ] || : < gate; echo ", i)}
		if i < 40 {
			request.Shell = request.ID
		}
		all.Go(func() error {
			a, err := socket.Start(t.Context(), request, client.AttachOptions{})
			for err == nil {
				var event client.Event
				if event, err = a.Next(t.Context()); event.Kind == client.EventExit {
					break
				}
				outputs[i] += string(event.Data)
			}
			return err
		})
	}
	var processes []protocol.Process
	Eventually(t, "every place is taken", func() bool {
		var err error
		processes, err = b.Client.Processes(Bounded(t), b.ID)
		return err == nil && len(processes) == running+1
	})
	b.Pause(t, b.ID)
	Must(t, b.Put(t, "open", ""))
	// This one joins the line, which moves once a kill has freed a place.
	all.Go(func() error {
		return Failure(b.Client.StartProcess(t.Context(), b.ID, Job{Command: "exec 3<> gate; sleep 1000"}))
	})
	killed := processes[1].ID
	Must(t, Failure(b.Client.KillProcess(Bounded(t), b.ID, killed)))
	Must(t, all.Wait())
	for i, output := range outputs {
		if output != fmt.Sprintln(i) && fmt.Sprint("p", i) != killed {
			t.Errorf("command %d printed %q", i, output)
		}
	}
}
