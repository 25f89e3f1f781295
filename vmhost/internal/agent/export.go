//go:build linux

package agent

import "github.com/berth-sh/berth/vmhost/internal/guest"

func (a *agent) export(request guest.Export, stream *guest.Stream) {}
