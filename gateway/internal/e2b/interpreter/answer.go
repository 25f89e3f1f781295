package interpreter

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// keepaliveInterval is well within the patience of a proxy, and of an SDK that waits for the status.
	keepaliveInterval = 5 * time.Second
	// writeTimeout ends an answer whose client has stopped reading.
	writeTimeout = 5 * time.Minute
)

// answer is lines of JSON. Its status goes with the first, so that an early failure can still be a refusal.
type answer struct {
	stopped   chan struct{}
	keepalive sync.WaitGroup

	mu    sync.Mutex
	w     http.ResponseWriter
	began bool
}

// startAnswer keeps the connection alive until stop.
func startAnswer(w http.ResponseWriter) *answer {
	a := &answer{w: w, stopped: make(chan struct{})}
	a.keepalive.Go(func() {
		for ticks := time.Tick(keepaliveInterval); ; {
			select {
			case <-ticks:
				_ = a.write(line{"type": "keepalive"}) // a failure ends the request's context
			case <-a.stopped:
				return
			}
		}
	})
	return a
}

// stop reports whether the status has been sent.
func (a *answer) stop() bool {
	close(a.stopped)
	a.keepalive.Wait()
	return a.began
}

func (a *answer) write(lines ...line) error {
	var text []byte
	for _, each := range lines {
		encoded, err := json.Marshal(each)
		if err != nil {
			return err
		}
		text = append(appendASCII(text, encoded), '\n')
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.began {
		a.began = true
		a.w.Header().Set("Content-Type", "application/x-ndjson")
		a.w.Header().Set("Cache-Control", "no-store")
		a.w.Header().Set("X-Accel-Buffering", "no")
	}
	control := http.NewResponseController(a.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) // our server supports it
	if _, err := a.w.Write(text); err != nil {
		return err
	}
	return control.Flush()
}

// appendASCII escapes every other character of some JSON. The Python SDK also ends a line at some of them, and older
// ones for JavaScript garble one that arrives in two pieces.
func appendASCII(text, encoded []byte) []byte {
	for _, r := range string(encoded) {
		if r < utf8.RuneSelf {
			text = append(text, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	return text
}
