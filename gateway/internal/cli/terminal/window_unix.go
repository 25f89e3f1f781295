//go:build unix

package terminal

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// watchWindow calls check now and whenever the window may have a new size, until ctx ends.
func watchWindow(ctx context.Context, check func()) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for {
		check()
		select {
		case <-resized:
		case <-ctx.Done():
			return
		}
	}
}

// enableEscapes has nothing to do where terminals always obey escape sequences.
func enableEscapes(*os.File) (undo func()) { return func() {} }
