// Package devices says where a microVM's link and volumes are. Host and agent both follow it, and the agents inside
// stored sessions never change.
package devices

import (
	"fmt"

	"github.com/berth-sh/berth/protocol"
)

// AgentPort is the vsock port on which the agent listens where a machine has
// vsock, and SerialPort the name of the virtio-serial port it uses otherwise.
const (
	AgentPort  = 1024
	SerialPort = "berth"
)

// A restored machine cannot gain drives, so each has slots for volumes. They
// follow the root and the session's disk, the read-only ones first.
const (
	FirstReadOnlySlot = 2
	FirstWritableSlot = FirstReadOnlySlot + protocol.MaxReadOnlyMounts
	DrivesWithSlots   = FirstWritableSlot + protocol.MaxWritableMounts
)

// SlotBytes is the size of every slot at boot, and so to the guest for good. A
// restore puts a shorter file there, and the VMM refuses what lies past its
// end. The guest cannot be made to look again: Firecracker resets no device.
const SlotBytes = protocol.MaxVolumeMiB << 20

// Slots gives volumes their slots. Host and agent agree, since both go through a session's volumes in order.
type Slots struct{ readOnly, writable int }

// Next returns the next free slot of a kind, as an index among the machine's drives.
func (s *Slots) Next(readOnly bool) (int, error) {
	taken, first, end := &s.writable, FirstWritableSlot, DrivesWithSlots
	if readOnly {
		taken, first, end = &s.readOnly, FirstReadOnlySlot, FirstWritableSlot
	}
	if first+*taken == end {
		return 0, fmt.Errorf("all %d slots for such a volume are taken", *taken)
	}
	*taken++
	return first + *taken - 1, nil
}

// Modprobe is the program that Linux runs to load a module. The agent does that work when it is run by that name.
const Modprobe = "/sbin/modprobe"
