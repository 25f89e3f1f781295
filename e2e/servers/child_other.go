//go:build !linux

package servers

import "os/exec"

// Only Linux can end a child with its parent. Elsewhere a test's clean-up does it.
func dieWithParent(*exec.Cmd) {}
