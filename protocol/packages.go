package protocol

import (
	"bytes"
	"encoding/json"
	"fmt"
)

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

// UnmarshalJSON implements [json.Unmarshaler]. It refuses unknown fields: a misspelt deny would allow everything.
func (p *Packages) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var mode string
	if json.Unmarshal(data, &mode) == nil {
		if mode != PackagesOffline && mode != PackagesAllowed {
			return fmt.Errorf(`packages is %.40q: expected "offline", "allowed" or an object`, mode)
		}
		*p = Packages{Mode: mode}
		return nil
	}
	type fields Packages
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode((*fields)(p)); err != nil {
		return fmt.Errorf("packages: %w", err)
	}
	return nil
}
