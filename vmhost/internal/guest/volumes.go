package guest

// Mount is a volume in one of the machine's slots.
type Mount struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
