//go:build linux

package api

import (
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestEveryOperationHasAHandler(t *testing.T) {
	for _, op := range protocol.Operations {
		if !op.GatewayOnly && handlers[op] == nil {
			t.Errorf("no file registers a handler for %s", op.Name)
		}
	}
}
