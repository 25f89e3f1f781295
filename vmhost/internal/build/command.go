//go:build linux

package build

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// explain returns nil for a command that has succeeded. It names what the session's policy last refused it, which
// programs report only as a host that they cannot reach.
func (m *machine) explain(p protocol.Process) error {
	var ending string
	switch code := *cmp.Or(p.ExitCode, new(-1)); {
	case p.Status != protocol.StatusExited:
		ending = "it ended as " + strings.TrimSpace(string(p.Status)+" "+p.Signal)
	case code != 0:
		ending = fmt.Sprintf("it ended with code %d", code)
	default:
		return nil
	}
	if refusals := m.View().Refusals; len(refusals) > 0 {
		if last := refusals[len(refusals)-1]; !last.At.Before(p.StartedAt) {
			ending += fmt.Sprintf(", after %.300s was refused; a build reaches only the package cache, "+
				"and the hosts of its network.allow or --allow", last.Target)
		}
	}
	return protocol.ErrBuildFailed.Errorf("%s", ending)
}

// run reports a command's output as it comes, and fails unless the command succeeds.
func (m *machine) run(
	ctx context.Context, request protocol.ProcessRequest, report func(protocol.BuildEvent),
) error {
	m.started++
	request.ID = fmt.Sprintf("step-%d", m.started)
	request.Timeout = new(protocol.Duration(0))
	p, err := m.Processes.Start(ctx, request)
	if err != nil {
		return err
	}
	wake := make(chan struct{}, 1)
	var outputs [2]output
	for i, log := range p.Logs() {
		outputs[i].masks, outputs[i].report = m.masks, report
		outputs[i].reader, err = log.Follow(0, wake)
		if err != nil {
			return err
		}
		defer outputs[i].reader.Close()
	}
	for {
		moment, ended := m.Now(), p.Ended()
		caughtUp := true
		for i := range outputs {
			if err := outputs[i].pass(ctx); err != nil {
				return err
			}
			caughtUp = caughtUp && outputs[i].reader.CaughtUp()
		}
		switch {
		case !caughtUp && ctx.Err() == nil:
			continue
		case ended:
			for i := range outputs {
				outputs[i].flush()
			}
			return m.explain(p.Record())
		case moment.Gone != nil:
			return moment.Gone
		}
		select {
		case <-wake:
		case <-moment.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// output is one stream of a command.
type output struct {
	reader  *stream.Reader
	masks   mask.Set
	report  func(protocol.BuildEvent)
	masking mask.Stream
	pending []byte // the start of a character
}

func (o *output) pass(ctx context.Context) error {
	chunk, err := o.reader.Read(ctx, protocol.MaxDataBytes)
	o.show(o.masks.Write(&o.masking, chunk.Data))
	return err
}

// flush shows an end that was held back as the start of a secret.
func (o *output) flush() { o.show(o.masks.Flush(&o.masking)) }

func (o *output) show(data []byte) {
	o.pending = append(o.pending, data...)
	if whole := stream.WholeRunes(o.pending); whole > 0 {
		o.report(protocol.BuildEvent{Output: string(o.pending[:whole])})
		o.pending = o.pending[whole:]
	}
}
