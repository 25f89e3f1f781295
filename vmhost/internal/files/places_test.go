package files

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// occupy takes a place as a caller who sends that many bytes each second, until the test ends.
func occupy(t *testing.T, l lane, rate int) context.Context {
	ctx, p, err := l.enter(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	caller := paced{p, func([]byte) (int, error) {
		select {
		case <-time.After(time.Second + time.Millisecond):
			return rate, nil
		case <-t.Context().Done():
			return 0, io.EOF
		}
	}}
	go func() {
		defer p.close()
		_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, caller, make([]byte, 1<<20))
	}()
	return ctx
}

func TestASlowCallerLosesItsPlaceOnlyToOneThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLane("tests", 2)
		fast, slow := occupy(t, l, 1<<20), occupy(t, l, 1)
		time.Sleep(time.Hour)
		if slow.Err() != nil {
			t.Fatal("it was cut although nobody waited")
		}
		occupy(t, l, 1<<20)
		if fast.Err() != nil || !errors.Is(context.Cause(slow), protocol.ErrInterrupted) {
			t.Errorf("the fast caller has %v, and the slow one %v", fast.Err(), context.Cause(slow))
		}
		began := time.Now()
		_, _, err := l.enter(t.Context())
		if !errors.Is(err, protocol.ErrLimitExceeded) || time.Since(began) != patience {
			t.Errorf("behind fast callers, one more got %v after %s", err, time.Since(began))
		}
	})
}
