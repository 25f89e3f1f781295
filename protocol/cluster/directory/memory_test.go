package directory

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoryForgetsWhatNobodyAsksAbout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory().(*memory)
		defer m.Close()
		for i := range 100 {
			id := fmt.Sprint(i)
			must(t, m.Announce(t.Context(), Host{ID: id}, time.Minute))
			wantClaim(t, m, id, id, time.Minute, id)
			must(t, m.Publish(t.Context(), Change{Session: id}))
		}
		wantEntriesAfter := func(wait time.Duration, want int) {
			time.Sleep(wait)
			synctest.Wait()
			m.mu.Lock()
			defer m.mu.Unlock()
			if got := len(m.hosts.entries) + len(m.leases.entries) + len(m.changes.entries); got != want {
				t.Errorf("%d entries, want %d", got, want)
			}
		}
		wantEntriesAfter(ChangeTTL-time.Second, 100)
		wantEntriesAfter(time.Second, 0)
	})
}
