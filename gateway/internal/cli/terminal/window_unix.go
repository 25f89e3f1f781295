//go:build unix

package terminal

import (
	"os"
	"os/signal"
	"syscall"
)

// watchWindow reports each time that the window may have a new size, until stop is called.
func watchWindow() (changes <-chan os.Signal, stop func()) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	return resized, func() { signal.Stop(resized) }
}

// enableEscapes has nothing to do where terminals always obey escape sequences.
func enableEscapes(*os.File) (undo func()) { return func() {} }
