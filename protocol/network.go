package protocol

import "time"

// Network is where a session may connect to. The zero value is nowhere.
type Network struct {
	// Allow lists names ("example.com", "*.example.com"), addresses and ranges
	// ("203.0.113.0/24"), each with or without a port, or "*" for the whole public internet.
	Allow []string `json:"allow"`
}

// MaxNetworkEntries bounds [Network.Allow].
const MaxNetworkEntries = 256

// Refusal is something that a session tried and its policy refused.
type Refusal struct {
	At time.Time `json:"at"`
	// Target is a name, a host and port, or a package.
	Target string `json:"target"`
	// Detail says why, and how to allow it.
	Detail string `json:"detail"`
}
