package e2e

import (
	"testing"
)

func TestConsoleAndIDE(t *testing.T) {
	holdPagePort(t)
	requireBrowser(t)
	browserScript{file: "console.js"}.run(t, sharedUp(t).Site)
}
