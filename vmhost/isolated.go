//go:build linux && !bench

package vmhost

import "github.com/berth-sh/berth/vmhost/internal/runtime"

// forSessions returns the runtime that sessions run on, which differs only in a build for benchmarks.
func forSessions(chosen runtime.Runtime) runtime.Runtime { return chosen }
