//go:build linux

package api

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func start(r *request, body protocol.ProcessRequest) error {
	// The gateway names a process that the caller did not, so that routing the request again starts no second one.
	if body.ID == "" {
		body.ID = cluster.ProcessID(r.Header.Get(cluster.RequestIDHeader))
	}
	p, err := r.session.Processes.StartIf(r.Context(), body, r.mayStart)
	if err != nil {
		return err
	}
	return r.created("", p.Record(), nil)
}

// mayStart fails once the caller's token has been revoked.
func (r *request) mayStart() error {
	_, err := r.session.Authorize(r.principal, protocol.AccessAttach)
	return err
}

func listProcesses(r *request) error {
	guestPID, err := r.number("guest_pid", -1)
	if err != nil {
		return err
	}
	running, err := r.flag("running")
	if err != nil {
		return err
	}
	records, err := r.session.Processes.Records(r.Context())
	records = slices.DeleteFunc(records, func(p protocol.Process) bool {
		return r.access == protocol.AccessWatch && p.PTY == nil ||
			guestPID >= 0 && int64(p.GuestPID) != guestPID ||
			running && p.Status != protocol.StatusRunning
	})
	return r.ok(protocol.ProcessList{Processes: records}, err)
}

func getProcess(r *request) error {
	wait, most, err := cluster.ReadWait(r.URL.Query())
	if err != nil || !wait {
		return r.ok(r.process.Record(), err)
	}
	if _, err := r.session.Authorize(r.principal, protocol.AccessAttach); err != nil {
		return err
	}
	result, err := r.process.Result(r.Context(), most)
	if err != nil {
		return err
	}
	_, err = r.session.Authorize(r.principal, protocol.AccessAttach) // the token may have been revoked meanwhile
	return r.ok(result, err)
}

// stdin takes input. A caller who names no writer gets one for this request alone.
func stdin(r *request) error {
	query := r.URL.Query()
	writer := cmp.Or(query.Get("writer"), r.Header.Get(cluster.RequestIDHeader))
	if err := protocol.CheckName("writer", writer); err != nil {
		return err
	}
	offset, err := r.number("offset", 0)
	if err != nil {
		return err
	}
	last, err := r.flag("close")
	if err != nil {
		return err
	}
	data, err := cluster.ReadBody(r.Request)
	if err != nil {
		return err
	}
	if query.Has("writer") != query.Has("offset") {
		return protocol.ErrInvalidRequest.Errorf("give writer and offset together, or neither")
	}
	if last && r.process.IsTerminal() {
		return r.done(r.process.CloseInput(r.Context())) // refused, before any input is taken
	}
	err = r.process.Write(r.Context(), writer, offset, data, nil)
	if err != nil || !last {
		return r.done(err)
	}
	return r.done(r.process.CloseInput(r.Context()))
}

func kill(r *request) error { return r.ok(r.process.Kill(r.Context())) }

func signal(r *request, body protocol.SignalRequest) error {
	return r.done(r.process.Signal(r.Context(), body.Signal))
}

func resize(r *request, size protocol.Size) error {
	return r.done(r.process.Resize(r.Context(), size, true))
}

func recording(r *request) error {
	if !r.process.IsTerminal() {
		return protocol.ErrInvalidRequest.Errorf("only a terminal has a recording; read a command's output instead")
	}
	r.w.Header().Set("Content-Type", "application/x-asciicast")
	// Both ids are known to be plain names.
	name := r.PathValue("id") + "-" + r.PathValue("pid")
	r.w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s.cast"`, name))
	if err := r.process.Logs()[0].Record(r.Context(), r.w); err != nil {
		r.breakOff(err)
	}
	return nil
}
