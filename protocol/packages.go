package protocol

// Packages is what a session may install. In JSON, a mode alone stands for the whole.
type Packages struct {
	// Mode is "offline" or "allowed".
	Mode string `json:"mode"`
	// Registries is some of "pypi", "npm" and "apt". Empty is all that the operator offers.
	Registries []string `json:"registries,omitempty"`
	// Allow, unless empty, lists the only packages that may be installed. Deny wins over it.
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// RequireHashes refuses what is not pinned by hash.
	RequireHashes bool `json:"require_hashes,omitempty"`
}

// The modes of [Packages].
const (
	PackagesOffline = "offline"
	PackagesAllowed = "allowed"
)
