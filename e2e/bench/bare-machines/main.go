//go:build linux

// Command bare-machines serves the calls of package floor, one at a time, on the socket that is its standard
// input. When that ends, so do its machines. Over descriptor 3 it hands the caller a guest's link.
package main

import (
	"context"
	"log"
	"net"
	"net/rpc"
	"os"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

const handoverFD = 3

// Floor has a method for each call.
type Floor struct {
	ctx context.Context // lasts as long as the caller

	// Set by Open.
	base   *template.Base
	driver microvm.Driver
	agent  []byte
	folder string

	machines map[int]*machine // by the pid of the VMM
}

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	syscall.CloseOnExec(handoverFD)
	caller, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	f := &Floor{ctx: ctx, machines: map[int]*machine{}}
	if err := rpc.Register(f); err != nil {
		return err
	}
	rpc.ServeConn(caller)
	for pid := range f.machines {
		if err := f.Close(pid, nil); err != nil {
			return err
		}
	}
	return nil
}
