package sshserver

import (
	"errors"

	"github.com/berth-sh/berth/protocol"
)

// maxCuts is how often one request for data is made again.
const maxCuts = 4

// transfer makes a request about the path that is safe to repeat after a stopping host has cut it.
func (f *files) transfer(path string, request func() error) error {
	if path == "" { // as a handle has it
		return errRemoved
	}
	for cuts := 0; ; cuts++ {
		err := request()
		if !errors.Is(err, protocol.ErrInterrupted) || cuts == maxCuts || f.ctx.Err() != nil {
			return err
		}
	}
}
