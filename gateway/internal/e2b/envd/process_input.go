package envd

import (
	"context"

	"connectrpc.com/connect"

	"github.com/berth-sh/berth/protocol"
)

// input has one field set.
type input struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

type inputRequest struct {
	Process selector `json:"process"`
	Input   input    `json:"input"`
}

// inputMessage is one of a stream that starts by naming its process. It has one field set.
type inputMessage struct {
	Start *selection `json:"start"`
	Data  *struct {
		Input input `json:"input"`
	} `json:"data"`
	Keepalive *none `json:"keepalive"`
}

type resizeRequest struct {
	Process selector  `json:"process"`
	PTY     *terminal `json:"pty"`
}

type signalRequest struct {
	Process selector `json:"process"`
	Signal  string   `json:"signal"`
}

func sendInput(ctx context.Context, c *call, in *inputRequest) (*none, error) {
	process, err := c.findRunning(ctx, in.Process)
	if err != nil {
		return nil, err
	}
	return &none{}, c.write(ctx, process, in.Input)
}

func streamInput(ctx context.Context, c *call, stream *connect.ClientStream[inputMessage]) (err error) {
	var process *protocol.Process
	for err == nil && stream.Receive() {
		switch message := stream.Msg(); {
		case message.Start != nil:
			process, err = c.findRunning(ctx, message.Start.Process)
		case process == nil:
			err = protocol.ErrInvalidRequest.Errorf("a stream of input must start by naming its process")
		case message.Data != nil:
			err = c.write(ctx, process, message.Data.Input)
		}
	}
	if err != nil {
		return err
	}
	return stream.Err()
}

func (c *call) write(ctx context.Context, process *protocol.Process, in input) error {
	data, misdirected := in.Stdin, in.PTY
	if process.PTY != nil {
		data, misdirected = in.PTY, in.Stdin
	}
	if misdirected != nil {
		return protocol.ErrInvalidRequest.Errorf("a terminal takes its input as pty, and a command as stdin")
	}
	return c.Caller.WriteInput(ctx, c.Session.ID, process.ID, data)
}

func closeStdin(ctx context.Context, c *call, in *selection) (*none, error) {
	process, err := c.findRunning(ctx, in.Process)
	if err != nil {
		return nil, err
	}
	return &none{}, c.Caller.CloseInput(ctx, c.Session.ID, process.ID)
}

func resize(ctx context.Context, c *call, in *resizeRequest) (*none, error) {
	process, err := c.findRunning(ctx, in.Process)
	if err != nil || in.PTY == nil {
		return &none{}, err
	}
	return &none{}, c.Caller.ResizeTerminal(ctx, c.Session.ID, process.ID, in.PTY.Size)
}

// sendSignal returns from a kill only once the process and all that it started have ended.
func sendSignal(ctx context.Context, c *call, in *signalRequest) (*none, error) {
	process, err := c.findRunning(ctx, in.Process)
	if err != nil {
		return nil, err
	}
	switch in.Signal {
	case "SIGNAL_SIGKILL":
		_, err = c.Caller.KillProcess(ctx, c.Session.ID, process.ID)
	case "SIGNAL_SIGTERM":
		err = c.Caller.SignalProcess(ctx, c.Session.ID, process.ID, "TERM")
	default:
		err = protocol.ErrInvalidRequest.Errorf("signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM, not %.40q", in.Signal)
	}
	return &none{}, err
}
