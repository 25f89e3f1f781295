package stream

import (
	"testing"
	"testing/synctest"
	"time"
)

const window = 128 << 10

// wantRoomAfter waits for room as the writer does, and checks how long that took on the bubble's clock.
func wantRoomAfter(t *testing.T, l *Log, want time.Duration) {
	t.Helper()
	began, wake := time.Now(), make(chan struct{}, 1)
	for !l.HasRoom(window, wake) {
		select {
		case <-wake:
		case <-time.After(24 * time.Hour):
			t.Fatalf("the writer still waits, want room after %v", want)
		}
	}
	if waited := time.Since(began); waited != want {
		t.Errorf("the writer waited %v, want %v", waited, want)
	}
}

func TestPipeWaitsForItsSlowestReader(t *testing.T) {
	for name, release := range map[string]func(*testing.T, *Log, *Reader){
		"it reads":     func(t *testing.T, _ *Log, r *Reader) { drain(t, r) },
		"it leaves":    func(_ *testing.T, _ *Log, r *Reader) { r.Close() },
		"more is kept": func(_ *testing.T, l *Log, _ *Reader) { l.Retain(3 * window) },
	} {
		t.Run("until "+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := NewLog(nil, 2*window)
				slow, fast := follow(t, l, 0), follow(t, l, 0)
				l.Append(t.Context(), noise(window))
				wantRoomAfter(t, l, 0)
				l.Append(t.Context(), []byte("x"))
				drain(t, fast)
				time.AfterFunc(time.Hour, func() { release(t, l, slow) })
				wantRoomAfter(t, l, time.Hour)
			})
		})
	}
}

func TestPipeThatRetainsLessThanAWindowStillFlows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLog(nil, window/2)
		wantRoomAfter(t, l, 0)
		r := follow(t, l, 0)
		for range 10 {
			l.Append(t.Context(), noise(window))
			time.AfterFunc(time.Second, func() { drain(t, r) })
			wantRoomAfter(t, l, time.Second)
			synctest.Wait() // or this round's drain takes the next round's bytes too
		}
	})
}

func TestTerminalPacing(t *testing.T) {
	for name, check := range map[string]func(*testing.T, *Log){
		"runs free with no reader": func(t *testing.T, l *Log) { wantRoomAfter(t, l, 0) },
		"follows its fastest reader": func(t *testing.T, l *Log) {
			follow(t, l, 0)
			fast := follow(t, l, 0)
			time.AfterFunc(time.Second, func() { drain(t, fast) })
			wantRoomAfter(t, l, time.Second)
		},
		"runs free after a stall, until the reader moves": func(t *testing.T, l *Log) {
			r := follow(t, l, 0)
			wantRoomAfter(t, l, 5*time.Second)
			l.Append(t.Context(), make([]byte, window))
			wantRoomAfter(t, l, 0)
			read(t, r, 1)
			wantRoomAfter(t, l, 5*time.Second)
		},
		"counts the stall from the last move": func(t *testing.T, l *Log) {
			r := follow(t, l, 0)
			time.AfterFunc(4*time.Second, func() { read(t, r, 1) })
			time.AfterFunc(8*time.Second, func() { read(t, r, 0) })
			wantRoomAfter(t, l, 9*time.Second)
		},
		"serves a new viewer at once beside a stuck one": func(t *testing.T, l *Log) {
			follow(t, l, 0)
			time.AfterFunc(time.Second, func() { follow(t, l, l.End()) })
			wantRoomAfter(t, l, time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := NewLog(&small, 1<<20)
				l.Append(t.Context(), make([]byte, window))
				check(t, l)
			})
		})
	}
}
