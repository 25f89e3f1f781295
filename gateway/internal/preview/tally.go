package preview

import "sync"

// tally counts what each session has open, up to a limit. It is safe for concurrent use.
type tally struct {
	limit int

	mu   sync.Mutex
	open map[string]int
}

// enter counts one more, unless the session is at the limit.
func (t *tally) enter(session string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[session] >= t.limit {
		return false
	}
	if t.open == nil {
		t.open = map[string]int{}
	}
	t.open[session]++
	return true
}

// leave undoes an enter that succeeded.
func (t *tally) leave(session string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[session]--; t.open[session] == 0 {
		delete(t.open, session)
	}
}
