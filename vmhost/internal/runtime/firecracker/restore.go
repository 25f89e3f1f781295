//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	"github.com/go-openapi/strfmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// Restore implements [microvm.Driver].
func (d *Driver) Restore(ctx context.Context, spec microvm.Spec, from microvm.Snapshot) (microvm.Machine, error) {
	m, err := d.newMachine(spec)
	if err != nil {
		return nil, err
	}
	if err := m.restore(ctx, d.program, from); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Machine) restore(ctx context.Context, program string, from microvm.Snapshot) error {
	memory := from.Memory
	if from.Patch != nil {
		file, err := m.create(memoryName)
		if err != nil {
			return err
		}
		m.patched = newPatchedMemory(file, int64(m.spec.MemoryMiB)<<20)
		memory = file.Name()
		if err := m.patched.fill(ctx, from); err != nil {
			return fmt.Errorf("put memory together: %w", err)
		}
	}
	if _, err := m.state.WriteAt(from.State, 0); err != nil {
		return err
	}
	if err := m.start(program, sharedFile{name: memoryName, path: memory}); err != nil {
		return err
	}
	m.phase = loaded
	err := m.api.call(ctx, "load the snapshot", requestTimeout, m.load)
	if fault, refused := errors.AsType[faultMessage](err); refused {
		// A host with another kernel or stepping may load it, and this code has the gateway ask the others.
		return protocol.ErrSnapshotMismatch.Errorf("the snapshot cannot be loaded here, and is kept: %s", fault)
	}
	return err
}

// load writes the request itself: the SDK's model has only the deprecated forms of these fields.
func (m *Machine) load(ctx context.Context) error {
	body := map[string]any{
		"snapshot_path":     stateName,
		"mem_backend":       map[string]string{"backend_type": "File", "backend_path": memoryName},
		"track_dirty_pages": true,
		"resume_vm":         false,
	}
	return outcome(m.api.Transport.Submit(&runtime.ClientOperation{
		Context:            ctx,
		Method:             http.MethodPut,
		PathPattern:        "/snapshot/load",
		ProducesMediaTypes: []string{runtime.JSONMime},
		ConsumesMediaTypes: []string{runtime.JSONMime},
		Reader:             &operations.LoadSnapshotReader{},
		Params: runtime.ClientRequestWriterFunc(func(request runtime.ClientRequest, _ strfmt.Registry) error {
			return request.SetBodyParam(body)
		}),
	}))
}
