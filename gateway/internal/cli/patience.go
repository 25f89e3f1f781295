package cli

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// showWait tells a person that work goes on, once it has taken a second, until stop is called. Scripts see nothing.
func showWait(cmd *cobra.Command, what string) (stop func()) {
	file, ok := cmd.ErrOrStderr().(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return func() {}
	}
	began, done := time.Now(), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for line := ""; ; {
			select {
			case <-ticker.C:
				line = fmt.Sprintf("%s... %s", Printable(what), time.Since(began).Round(time.Second))
				fmt.Fprintf(file, "\r%s ", line)
			case <-done:
				if line != "" {
					fmt.Fprintf(file, "\r%*s\r", len(line)+3, "")
				}
				return
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}
