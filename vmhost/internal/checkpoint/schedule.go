package checkpoint

import "time"

// longestDelay is how long a checkpoint waits for transfers and connections, which it cuts, to end.
const longestDelay = time.Minute

// Schedule says when a running machine is next stored.
type Schedule struct {
	// Last is when it was last stored, or started. Failures counts the attempts since.
	Last     time.Time
	Failures int
	retryAt  time.Time
}

// Due reports whether a machine that has done something since Last is to be stored now. An interval of zero is never.
func (s Schedule) Due(now time.Time, interval time.Duration, streaming bool) bool {
	if interval == 0 || now.Before(s.retryAt) {
		return false
	}
	if streaming {
		interval += longestDelay
	}
	return now.Sub(s.Last) >= interval
}

// Failed puts the next attempt off.
func (s *Schedule) Failed(now time.Time, interval time.Duration) {
	s.Failures++
	s.retryAt = now.Add(min(interval, 30*time.Second))
}
