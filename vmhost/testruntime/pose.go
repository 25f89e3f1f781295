//go:build linux

package testruntime

import (
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Offer returns a list for a vmhost, in which r poses as each of the platforms, such as "qemu/emulated".
// With none, r is itself.
func (r *Runtime) Offer(platforms ...string) []runtime.Runtime {
	if len(platforms) == 0 {
		return []runtime.Runtime{r}
	}
	var posing []runtime.Runtime
	for _, name := range platforms {
		platform := r.Platform()
		platform.Driver, platform.Accelerator, _ = strings.Cut(name, "/")
		posing = append(posing, pose{r, platform})
	}
	return posing
}

// pose is the test runtime under another platform's name. As with the real ones, each isolation has its own roots.
type pose struct {
	*Runtime
	platform runtime.Platform
}

func (p pose) Platform() runtime.Platform { return p.platform }
func (p pose) Fingerprint() string        { return p.platform.String() }
func (p pose) RootFormat() string         { return "tar-" + string(p.platform.Isolation()) }
