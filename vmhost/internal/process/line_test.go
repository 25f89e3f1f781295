package process

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
)

func catRequest(id string) protocol.ProcessRequest {
	return protocol.ProcessRequest{ID: id, Command: "cat", Stdin: true, Background: true}
}

func TestStartsWaitInOrderWithinBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, _ := newTable(t, newCat(), nil)
		running := fill(t, table)
		start := func(ctx context.Context, id string) <-chan error {
			answer := make(chan error, 1)
			go func() {
				_, err := table.Start(ctx, catRequest(id))
				answer <- err
			}()
			synctest.Wait()
			return answer
		}
		leaving, leave := context.WithCancel(t.Context())
		left, first, second := start(leaving, "left"), start(t.Context(), "first"), start(t.Context(), "second")
		must(t, <-start(t.Context(), "p1")) // one that exists does not wait

		leave()
		if err := <-left; !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		finish(t, running[0])
		must(t, <-first)
		if _, err := table.Find(t.Context(), "left", 0); !errors.Is(err, protocol.ErrProcessNotFound) {
			t.Errorf("the start of a caller who left: %v", err)
		}

		began := time.Now()
		for i := range maxWaiting - 1 {
			start(t.Context(), fmt.Sprint("w", i))
		}
		if err := <-start(t.Context(), "over"); !errors.Is(err, protocol.ErrLimitExceeded) || time.Since(began) != 0 {
			t.Errorf("past the line: %v, after %s", err, time.Since(began))
		}
		if err := <-second; !errors.Is(err, protocol.ErrLimitExceeded) || time.Since(began) != startPatience {
			t.Errorf("with no end in sight: %v, after %s", err, time.Since(began))
		}
	})
}

func TestBurstOfStartsDoesNotPassForAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent, oneByOne := newCat(), make(chan struct{}, 1)
		agent.starting = func() {
			oneByOne <- struct{}{}
			time.Sleep(time.Second)
			<-oneByOne
		}
		table, conn := newTable(t, agent, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		context.AfterFunc(conn.Context(), cancel)
		var starts errgroup.Group
		for i := range MaxRunning {
			starts.Go(func() error {
				_, err := table.Start(ctx, catRequest(fmt.Sprint("p", i)))
				return err
			})
		}
		if err := starts.Wait(); err != nil {
			t.Errorf("%v; hung: %v", err, conn.Hung())
		}
	})
}

func TestPipedWatchLetsTheSessionSleepAndEndsWithItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, _ := newTable(t, &cat{endless: true}, nil)
		request := protocol.ProcessRequest{ID: "w", Watch: &protocol.Watch{Path: "."}}
		request.Pipe = &protocol.Pipe{Writer: "me"}
		p, err := table.Start(t.Context(), request)
		must(t, err)
		closedAfter := func(away time.Duration) bool {
			_, leave := p.Own("me")
			leave()
			time.Sleep(away)
			synctest.Wait()
			p.mu.Lock()
			defer p.mu.Unlock()
			if !p.letsSleep() {
				t.Error("the watch keeps the session awake")
			}
			return p.Pipe.Closed
		}
		for range 2 {
			if closedAfter(watchPipeTimeout * 2 / 3) {
				t.Error("short cuts ended the watch")
			}
		}
		if !closedAfter(watchPipeTimeout) {
			t.Error("the watch outlives its owner")
		}
	})
}

func TestOldAgentIsNotAskedToIgnore(t *testing.T) {
	table, conn := newTable(t, newCat(), nil)
	conn.Link.AgentVersion = 1
	request := protocol.ProcessRequest{ID: "w", Watch: &protocol.Watch{Path: ".", Ignore: []string{"*.log"}}}
	if _, err := table.Start(t.Context(), request); !errors.Is(err, protocol.ErrRestartRequired) {
		t.Error(err)
	}
}

func TestSecondAgentIsNotAskedForAHomeOrPolls(t *testing.T) {
	table, conn := newTable(t, newCat(), nil)
	conn.Link.AgentVersion = 2
	for _, request := range []protocol.ProcessRequest{
		{ID: "home", Command: "pwd", PreferHome: true},
		{ID: "polled", Watch: &protocol.Watch{Path: ".", PollWithin: 1}},
	} {
		if _, err := table.Start(t.Context(), request); !errors.Is(err, protocol.ErrRestartRequired) {
			t.Error(request.ID, err)
		}
	}
}

func TestOldAgentIsNotAskedForCells(t *testing.T) {
	table, conn := newTable(t, newCat(), nil)
	conn.Link.AgentVersion = 2
	_, cellErr := table.RunCode(t.Context(), protocol.CodeRequest{ID: "cell", Code: "1"})
	_, contextErr := table.CreateContext(t.Context(), protocol.ContextRequest{Name: "work"}, "empty")
	contexts, err := table.Contexts(t.Context())
	must(t, err)
	refused := errors.Is(cellErr, protocol.ErrRestartRequired) && errors.Is(contextErr, protocol.ErrRestartRequired)
	if !refused || len(contexts) > 0 {
		t.Error(cellErr, contextErr, contexts)
	}
}

// fill takes every place of a table.
func fill(t *testing.T, table *Table) (running []*Process) {
	for i := range MaxRunning {
		p, err := table.Start(t.Context(), catRequest(fmt.Sprint("p", i)))
		must(t, err)
		running = append(running, p)
	}
	return running
}

func TestStartThatWaitsBehindItsTwinIsNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, _ := newTable(t, newCat(), nil)
		running := fill(t, table)
		answers := map[string]chan error{"twin": make(chan error, 2), "other": make(chan error, 1)}
		start := func(id string) {
			go func() {
				_, err := table.Start(t.Context(), catRequest(id))
				answers[id] <- err
			}()
			synctest.Wait()
		}
		start("twin")
		start("other")
		start("twin")
		finish(t, running[0])
		must(t, <-answers["twin"])
		must(t, <-answers["twin"])
	})
}

func TestStartThatLosesItsRightWhileItWaitsDoesNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, _ := newTable(t, newCat(), nil)
		running := fill(t, table)
		var refusal error
		answer := make(chan error, 1)
		go func() {
			_, err := table.StartIf(t.Context(), catRequest("late"), func() error { return refusal })
			answer <- err
		}()
		synctest.Wait()
		refusal = protocol.ErrTokenRevoked
		finish(t, running[0])
		if err := <-answer; !errors.Is(err, protocol.ErrTokenRevoked) {
			t.Errorf("the start gave %v", err)
		}
		if _, err := table.Find(t.Context(), "late", 0); !errors.Is(err, protocol.ErrProcessNotFound) {
			t.Errorf("the search for it gave %v", err)
		}
	})
}

func TestUsedShellIsRememberedLongerThanItsCommands(t *testing.T) {
	table, _ := newTable(t, newCat(), nil)
	request := catRequest("p")
	request.Shell = "work"
	p, err := table.Start(t.Context(), request)
	must(t, err)
	finish(t, p)
	table.Lock.Change(func() { table.list.remove(p) })

	table, _ = newTable(t, newCat(), save(t, table))
	ofNewMachine := &List{}
	must(t, table.Reopen(t.Context(), ofNewMachine, testLimits))
	if !ofNewMachine.usedShell("work") || ofNewMachine.usedShell("other") {
		t.Error("a new machine would not be told which shells it lacks")
	}
}
