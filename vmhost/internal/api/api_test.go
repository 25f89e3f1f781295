//go:build linux

package api

import (
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestEveryOperationHasAHandler(t *testing.T) {
	for _, op := range protocol.Operations {
		if handled := handlers[op] != nil; handled == op.GatewayOnly {
			t.Errorf("%s has a handler: %t; is the gateway's alone: %t", op.Name, handled, op.GatewayOnly)
		}
	}
}
