package preview

import "sync"

// requestLimiter counts what each session has open, up to a limit. It is safe for concurrent use.
type requestLimiter struct {
	limit int

	mu   sync.Mutex
	open map[string]int
}

// enter counts one more, unless the session is at the limit.
func (t *requestLimiter) enter(session string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[session] >= t.limit {
		return false
	}
	t.open[session]++
	return true
}

// leave undoes an enter that succeeded.
func (t *requestLimiter) leave(session string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open[session]--
	if t.open[session] == 0 {
		delete(t.open, session)
	}
}
