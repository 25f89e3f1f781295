//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	openapi "github.com/go-openapi/runtime/client"

	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

const (
	// requestTimeout bounds one request, the wait for a new process's socket included.
	requestTimeout = time.Minute
	// snapshotTimeout bounds the request that writes out a guest's changed memory.
	snapshotTimeout = 10 * time.Minute
	maxAnswerBytes  = 64 << 10
)

// api is the SDK's client for one process. The SDK's own Machine is not used:
// it owns the process and its signals, and cannot restore into a jail.
type api struct {
	*client.Firecracker
	connections *http.Transport
	process     *vmm.Process
}

func newAPI(socket string, process *vmm.Process) *api {
	a := &api{process: process, connections: &http.Transport{
		MaxResponseHeaderBytes: maxAnswerBytes,
		DisableCompression:     true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return redial(ctx, process, func() (net.Conn, error) { return dialSocket(ctx, socket) })
		},
	}}
	caller := &http.Client{Transport: a}
	transport := openapi.NewWithClient(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes, caller)
	transport.Debug = false // or the variable DEBUG would turn it on
	a.Firecracker = client.New(transport, nil)
	return a
}

// RoundTrip implements [http.RoundTripper], and bounds the answer.
func (a *api) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := a.connections.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	}
	return response, err
}

// call makes one request. Once sent, it is not abandoned when ctx ends, which
// would leave the machine's state unknown.
func (a *api) call(ctx context.Context, what string, timeout time.Duration, request func(context.Context) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	err := request(ctx)
	if err == nil {
		return nil
	}
	var refusal interface{ GetPayload() *models.Error }
	if errors.As(err, &refusal) && refusal.GetPayload() != nil {
		return fmt.Errorf("%s: %w", what, faultMessage(refusal.GetPayload().FaultMessage))
	}
	return fmt.Errorf("%s: %w", what, a.process.Explain(err))
}

// faultMessage is Firecracker's own reason for refusing a request.
type faultMessage string

func (m faultMessage) Error() string { return fmt.Sprintf("Firecracker says: %.1000q", string(m)) }

// outcome drops the empty result of a request.
func outcome[T any](_ T, err error) error { return err }
