//go:build linux

package agent

import (
	"errors"
	"io"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Builder is a [System] that has a root of its own, on which templates can be built. Calls come one at a time.
type Builder interface {
	Export(request guest.Export, to io.Writer) error
	Import(request guest.Import, from io.Reader) error
	MountForStep(mounts []guest.StepMount) error
}

// build answers the requests that only a build makes.
func (a *Agent) build(request guest.Request, transfer *guest.Transfer) error {
	defer func() { _ = transfer.End() }() // or the host reports it as interrupted
	builder, ok := a.system.(Builder)
	if !ok {
		return errors.New("this guest has no root to build on")
	}
	var err error
	switch {
	case request.Export != nil:
		err = builder.Export(*request.Export, transfer)
	case request.Import != nil:
		err = builder.Import(*request.Import, transfer)
	default:
		err = builder.MountForStep(request.StepMounts)
	}
	if err != nil {
		return protocol.ErrBuildFailed.Errorf("%.500s", err)
	}
	return nil
}
