//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	"github.com/go-openapi/strfmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// kernelArgs reboots through the keyboard controller, the one way for a guest
// to end Firecracker cleanly, and spares the kernel from probing it further.
const kernelArgs = microvm.KernelArgs + " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"

// guestCID can be the same for all, since each machine has a socket of its own.
const guestCID = 3

func (d *Driver) Boot(ctx context.Context, spec microvm.Spec, kernel microvm.Kernel) (microvm.Machine, error) {
	return d.launch(spec, func(m *Machine) error { return m.boot(ctx, d.program, kernel) })
}

func (m *Machine) boot(ctx context.Context, program string, kernel microvm.Kernel) error {
	err := m.start(program,
		sharedFile{name: kernelName, path: kernel.Path}, sharedFile{name: initramfsName, path: kernel.Initramfs})
	if err != nil {
		return err
	}
	step := func(what string, request func(context.Context) error) {
		if err == nil {
			err = m.api.call(ctx, what, requestTimeout, request)
		}
	}
	send := m.api.Operations
	step("size the machine", func(ctx context.Context) error {
		size := &models.MachineConfiguration{
			VcpuCount: new(int64(m.spec.VCPUs)), MemSizeMib: new(int64(m.spec.MemoryMiB)), TrackDirtyPages: true,
		}
		params := &operations.PutMachineConfigurationParams{Context: ctx, Body: size}
		return outcome(send.PutMachineConfiguration(params))
	})
	step("set the kernel", func(ctx context.Context) error {
		source := &models.BootSource{KernelImagePath: new(kernelName), InitrdPath: initramfsName, BootArgs: kernelArgs}
		return outcome(send.PutGuestBootSource(&operations.PutGuestBootSourceParams{Context: ctx, Body: source}))
	})
	for i, drive := range m.spec.Drives {
		name := driveName(i)
		body := &models.Drive{DriveID: &name, PathOnHost: &name, IsReadOnly: &drive.ReadOnly, IsRootDevice: new(false)}
		step("add the drive "+drive.Path, func(ctx context.Context) error {
			params := &operations.PutGuestDriveByIDParams{Context: ctx, DriveID: name, Body: body}
			return outcome(send.PutGuestDriveByID(params))
		})
	}
	step("add the link", func(ctx context.Context) error {
		vsock := &models.Vsock{GuestCid: new(int64(guestCID)), UdsPath: new(linkSocket)}
		return outcome(send.PutGuestVsock(&operations.PutGuestVsockParams{Context: ctx, Body: vsock}))
	})
	step("start the machine", func(ctx context.Context) error {
		start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
		return outcome(send.CreateSyncAction(&operations.CreateSyncActionParams{Context: ctx, Info: start}))
	})
	return err
}

func (d *Driver) Restore(ctx context.Context, spec microvm.Spec, from microvm.Snapshot) (microvm.Machine, error) {
	return d.launch(spec, func(m *Machine) error { return m.restore(ctx, d.program, from) })
}

func (m *Machine) restore(ctx context.Context, program string, from microvm.Snapshot) error {
	memory := from.Memory
	if from.Patch != nil {
		file, err := m.create(memoryName)
		if err != nil {
			return err
		}
		size := int64(m.spec.MemoryMiB) << 20
		m.patched = &patchedMemory{file: file, size: size, written: make([]bool, size/microvm.PageSize)}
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
