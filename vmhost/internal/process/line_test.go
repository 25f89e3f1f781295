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
		var running []*Process
		for i := range MaxRunning {
			p, err := table.Start(t.Context(), catRequest(fmt.Sprint("p", i)))
			must(t, err)
			running = append(running, p)
		}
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
