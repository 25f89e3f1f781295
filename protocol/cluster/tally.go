package cluster

import "sync"

// Tally counts what each session has open, up to a limit. It is safe for concurrent use.
type Tally struct {
	Limit int

	mu   sync.Mutex
	open map[string]int
}

// Enter counts one more, unless the session is at the limit.
func (t *Tally) Enter(session string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[session] >= t.Limit {
		return false
	}
	if t.open == nil {
		t.open = map[string]int{}
	}
	t.open[session]++
	return true
}

// Leave undoes an Enter that succeeded.
func (t *Tally) Leave(session string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[session]--; t.open[session] == 0 {
		delete(t.open, session)
	}
}
