package queue

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestCallersWaitWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Limit{What: "calls", Places: 1, Waiting: 3, Patience: time.Minute})
		wait := func(ctx context.Context) <-chan error {
			outcome := make(chan error, 1)
			go func() {
				_, err := q.Enter(ctx)
				outcome <- err
			}()
			synctest.Wait()
			return outcome
		}
		refused := func(err error, why string) {
			t.Helper()
			if !errors.Is(err, protocol.ErrLimitExceeded) || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v, want a refusal with %q", err, why)
			}
		}
		leave, err := q.Enter(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		ctx, giveUp := context.WithCancel(t.Context())
		impatient, first, second := wait(ctx), wait(t.Context()), wait(t.Context())
		refused(<-wait(t.Context()), "3 more wait")

		giveUp()
		if err := <-impatient; !errors.Is(err, context.Canceled) {
			t.Errorf("a caller that gave up got %v", err)
		}
		leave()
		leave()
		if err := <-first; err != nil {
			t.Errorf("the first in line got %v", err)
		}
		refused(<-second, "none came free in 1m0s")
		if q.Len() != 1 {
			t.Errorf("%d callers are counted, want 1", q.Len())
		}
	})
}
