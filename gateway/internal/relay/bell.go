package relay

import "sync"

// bell says that a relay needs a host. Waiting for it takes no goroutine.
type bell struct {
	mu     sync.Mutex
	rung   bool
	answer func()
}

// ring never blocks.
func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rung = true; b.answer != nil {
		go b.answer()
		b.answer = nil
	}
}

func (b *bell) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rung = false
}

// await calls answer once, in a new goroutine, as soon as the bell has rung since it was cleared.
func (b *bell) await(answer func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rung {
		go answer()
	} else {
		b.answer = answer
	}
}
