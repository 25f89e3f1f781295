package protocol

// HostState says whether a vmhost takes sessions.
type HostState string

// A host that is draining is storing its sessions. One that is drained has none, and takes none until it is restarted.
const (
	HostReady    HostState = "ready"
	HostDraining HostState = "draining"
	HostDrained  HostState = "drained"
)

// Host is a live vmhost, as an operator sees it.
type Host struct {
	// ID is new at every start. Name is what its sessions show.
	ID    string    `json:"id"`
	Name  string    `json:"name"`
	State HostState `json:"state"`
	// URL is where gateways reach it.
	URL string `json:"url"`
	// Runtimes are those that it offers, best first, and Platform is that of the first.
	Runtimes    []HostRuntime `json:"runtimes,omitempty"`
	Platform    string        `json:"platform"`
	CapacityMiB int           `json:"capacity_mib"`
	FreeMiB     int           `json:"free_mib"`
	// DiskFull is set while it takes no sessions for want of room on its disk.
	DiskFull bool `json:"disk_full,omitempty"`
	// Awake is how many sessions have a machine on it.
	Awake int `json:"awake"`
}

// HostRuntime is one way in which a vmhost runs sessions.
type HostRuntime struct {
	// Platform is equal for runtimes that can wake each other's sessions.
	Platform    string    `json:"platform"`
	Isolation   Isolation `json:"isolation"`
	Accelerator string    `json:"accelerator"`
	// WakeOnly is set on one that takes no new sessions: emulation that the operator has not agreed to.
	WakeOnly bool `json:"wake_only,omitempty"`
}

// The accelerators of microVMs.
const (
	AcceleratorKVM      = "kvm"
	AcceleratorEmulated = "emulated"
)

// HostList is every live vmhost, ordered by name.
type HostList struct {
	Hosts []Host `json:"hosts"`
}
