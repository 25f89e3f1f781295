package guest

// Mount is a volume in one of the machine's slots. Its place among a hello's mounts decides which: see devices.Slots.
type Mount struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
