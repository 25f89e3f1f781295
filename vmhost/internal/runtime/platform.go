package runtime

import "fmt"

// Platform is what must be the same for saved parts to load.
type Platform struct {
	// Driver names the runtime, such as "firecracker" or "qemu".
	Driver      string `json:"driver"`
	Accelerator string `json:"accelerator"`
	// Version is the runtime's major and minor version.
	Version string `json:"version"`
	// CPU names the processor that the guest sees.
	CPU string `json:"cpu"`
}

// The accelerators.
const (
	KVM      = "kvm"
	Emulated = "emulated"
)

func (p Platform) String() string {
	return fmt.Sprintf("%s %s (%s, %s)", p.Driver, p.Version, p.Accelerator, p.CPU)
}

// DependsOnHost reports whether parts may fail to load on another host although its platform is the same.
func (p Platform) DependsOnHost() bool { return p.Accelerator == KVM }
