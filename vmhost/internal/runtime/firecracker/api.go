//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	openapi "github.com/go-openapi/runtime/client"

	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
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
			return redial(ctx, process, func() (net.Conn, error) { return vmm.Dial(ctx, socket) })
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

// handshakeTimeout bounds one attempt to reach the agent.
const handshakeTimeout = 10 * time.Second

// Dial implements [microvm.Machine]. It tries until the agent listens.
func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	return redial(ctx, m.Process, func() (net.Conn, error) {
		conn, err := vmm.Dial(ctx, filepath.Join(m.home, linkSocket))
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		stop := context.AfterFunc(attempt, func() { _ = conn.Close() })
		err = connectToAgent(conn)
		if !stop() {
			err = errors.New("the guest did not answer")
		}
		if err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("connect to the agent: %w", err)
		}
		return conn, nil
	})
}

// connectToAgent reads Firecracker's answer a byte at a time, since what follows it is the guest's.
func connectToAgent(conn net.Conn) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", devices.AgentPort); err != nil {
		return err
	}
	var answer [32]byte
	for i := range answer {
		if _, err := io.ReadFull(conn, answer[i:i+1]); err != nil {
			return err
		}
		if answer[i] == '\n' && strings.HasPrefix(string(answer[:i]), "OK ") {
			return nil
		}
	}
	return fmt.Errorf("the answer was %q", answer)
}

// redial calls dial until it succeeds, or ctx or the process ends.
func redial(ctx context.Context, process *vmm.Process, dial func() (net.Conn, error)) (net.Conn, error) {
	for began := time.Now(); ; {
		conn, err := dial()
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w (the last attempt: %w)", context.Cause(ctx), err)
		case <-process.Done():
			return nil, process.Err()
		case <-time.After(min(time.Millisecond+time.Since(began)/10, 250*time.Millisecond)):
		}
	}
}
