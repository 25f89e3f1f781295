package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// commandInput is a command's stdin.
type commandInput interface {
	io.Writer
	CloseInput() error
}

// feed copies in and then closes the input. A command that takes no more is no
// error. If in fails, the input stays open: a part must not pass for the whole.
func feed(input commandInput, in io.Reader) error {
	// Hiding WriteTo keeps the pieces as large as the buffer.
	_, err := io.CopyBuffer(input, struct{ io.Reader }{in}, make([]byte, protocol.MaxBodyBytes))
	if err == nil {
		err = input.CloseInput()
	}
	if err == nil || errors.Is(err, protocol.ErrInputClosed) || errors.Is(err, protocol.ErrProcessEnded) {
		return nil
	}
	return fmt.Errorf("pass on standard input: %w", err)
}

// postedInput sends input in requests, which return only once it is accepted.
// Every run is the same writer, so a repeated one skips what the first delivered.
type postedInput struct {
	post   func(data []byte, o client.StdinOptions) error
	offset int64
}

func (e *execution) postedInput(ctx context.Context) *postedInput {
	return &postedInput{post: func(data []byte, o client.StdinOptions) error {
		o.Writer = "exec"
		return e.WriteStdin(ctx, e.session, e.request.ID, data, o)
	}}
}

func (p *postedInput) Write(data []byte) (int, error) {
	if err := p.post(data, client.StdinOptions{Offset: p.offset}); err != nil {
		return 0, err
	}
	p.offset += int64(len(data))
	return len(data), nil
}

func (p *postedInput) CloseInput() error {
	return p.post(nil, client.StdinOptions{Offset: p.offset, Close: true})
}
