//go:build linux

package firecracker

import (
	"context"
	"errors"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// kernelArgs reboots through the keyboard controller, the one way for a guest
// to end Firecracker cleanly, and spares the kernel from probing it further.
const kernelArgs = microvm.KernelArgs + " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"

// guestCID can be the same for all, since each machine has a socket of its own.
const guestCID = 3

// Boot implements [microvm.Driver].
func (d *Driver) Boot(ctx context.Context, spec microvm.Spec, kernel microvm.Kernel) (microvm.Machine, error) {
	m, err := d.newMachine(spec)
	if err != nil {
		return nil, err
	}
	err = m.start(d.program,
		sharedFile{name: kernelName, path: kernel.Path}, sharedFile{name: initramfsName, path: kernel.Initramfs})
	if err == nil {
		err = m.boot(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Machine) boot(ctx context.Context) error {
	var err error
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
