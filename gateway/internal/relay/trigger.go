package relay

import "sync"

// trigger says that a relay needs a host. Waiting for it takes no goroutine.
type trigger struct {
	mu       sync.Mutex
	fired    bool
	callback func()
}

// fire never blocks.
func (t *trigger) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fired = true
	if t.callback != nil {
		go t.callback()
		t.callback = nil
	}
}

func (t *trigger) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fired = false
}

// await calls callback once, in a new goroutine, as soon as the trigger has fired since it was cleared.
func (t *trigger) await(callback func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fired {
		go callback()
	} else {
		t.callback = callback
	}
}
