package interpreter

import (
	"context"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// interruptTimeout bounds the interrupt of a cell that nobody follows any more.
const interruptTimeout = 30 * time.Second

type executor struct{ routes wire.Routes }

// execute answers with a line for each thing that a cell reports. The SDKs cannot take an answer up again, so the
// cell is interrupted if this one ends early. That is also how they time a cell out.
func (e executor) execute(c echo.Context, sandbox access.Sandbox) error {
	ctx := c.Request().Context()
	request, err := readCell(c, sandbox)
	if err != nil {
		return err
	}
	answer := startAnswer(c.Response())
	err = run(ctx, sandbox, request, answer)
	began := answer.stop()
	if err == nil {
		return nil
	}
	if hasStopped(ctx, sandbox) {
		if began { // at a broken connection the SDKs ask whether the sandbox runs, and say so
			panic(http.ErrAbortHandler)
		}
		return access.ErrNotRunning
	}
	interrupt(ctx, sandbox, request.ID)
	if !began || ctx.Err() != nil {
		return err
	}
	return answer.write(errorLine(&protocol.CellError{Name: "SandboxError", Value: e.routes.Explain(c, err).Message}))
}

func readCell(c echo.Context, sandbox access.Sandbox) (request protocol.CodeRequest, err error) {
	var body struct {
		Code      *string           `json:"code"`
		ContextID string            `json:"context_id"`
		Language  string            `json:"language"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return request, err
	}
	if body.Code == nil {
		return request, protocol.ErrInvalidRequest.Errorf("give the cell's code")
	}
	request = protocol.CodeRequest{
		ID: newName("c_"), Code: *body.Code, Context: body.ContextID, Env: body.EnvVars, Cwd: home,
		Timeout: new(protocol.Duration(0)),
	}
	switch {
	case body.ContextID == "":
		request.Language, err = parseLanguage(body.Language)
	case body.Language != "":
		err = protocol.ErrInvalidRequest.Errorf("give context_id or language, not both")
	default:
		err = requireContext(c.Request().Context(), sandbox, body.ContextID)
	}
	return request, err
}

func run(ctx context.Context, sandbox access.Sandbox, request protocol.CodeRequest, answer *answer) error {
	cell, err := sandbox.Caller.StartCell(ctx, sandbox.Session.ID, request)
	if err != nil {
		return err
	}
	var failure *protocol.CellError // held until the end, which shows whether it was the sandbox's
	return sandbox.Caller.FollowCellUntilPause(ctx, sandbox.Session.ID, cell, func(event protocol.CellEvent) error {
		switch event.Type {
		case protocol.CellEventStart:
			return answer.write(startLines(event.Cell)...)
		case protocol.CellEventStdout, protocol.CellEventStderr:
			return answer.write(textLine(event.Type, event.Text))
		case protocol.CellEventResult:
			return answer.write(resultLine(event.Result))
		case protocol.CellEventError:
			failure = event.Error
		case protocol.CellEventEnd:
			ownEnd := event.Cell.Status == protocol.CellOK || event.Cell.Status == protocol.CellFailed
			if !ownEnd && hasStopped(ctx, sandbox) {
				return access.ErrNotRunning
			}
			return answer.write(endLines(event.Cell, failure)...)
		}
		return nil
	})
}

// hasStopped reports whether the sandbox is known to have ended or to be paused, so that an interrupt would wake it.
// It outlives a client that has gone.
func hasStopped(ctx context.Context, sandbox access.Sandbox) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptTimeout)
	defer cancel()
	session, err := sandbox.Caller.Session(ctx, sandbox.Session.ID)
	if err != nil {
		return wire.IsGone(err)
	}
	return session.State == protocol.StateTerminated || access.Paused(session) || access.Pausing(session)
}

func interrupt(ctx context.Context, sandbox access.Sandbox, cell string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptTimeout)
	defer cancel()
	_ = sandbox.Caller.InterruptCell(ctx, sandbox.Session.ID, cell) // it may never have begun, and the call is logged
}
