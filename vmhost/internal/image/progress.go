package image

import (
	"fmt"
	"time"
)

const reminderInterval = 10 * time.Second

// reportSteps passes each new step to progress, and repeats a long one with its
// age. Only its own goroutine calls progress; stop waits for it.
func reportSteps(progress func(string)) (step func(string), stop func()) {
	steps, done := make(chan string), make(chan struct{})
	go func() {
		defer close(done)
		var current string
		var since time.Time
		var reminder <-chan time.Time
		for {
			select {
			case next, ok := <-steps:
				if !ok {
					return
				}
				if next == current {
					continue
				}
				current, since = next, time.Now()
				progress(current)
			case <-reminder:
				progress(fmt.Sprintf("%s (%s)", current, time.Since(since).Round(time.Second)))
			}
			reminder = time.After(reminderInterval)
		}
	}()
	stop = func() {
		close(steps)
		<-done
	}
	return func(name string) { steps <- name }, stop
}
