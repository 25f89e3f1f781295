package protocol

// Mount puts a volume in a session, for as long as the session lasts.
type Mount struct {
	Name string `json:"name"`
	// Path is the folder in the guest.
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
