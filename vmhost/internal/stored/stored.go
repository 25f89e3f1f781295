// Package stored has the values that several kinds of stored object share. Their JSON is part of the bucket's format.
package stored

import (
	"fmt"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Set is some files that never change: a manifest in the bucket, and a folder named Digest in any cache.
type Set struct {
	Digest   string       `json:"digest"`
	Manifest snapshot.Ref `json:"manifest"`
}

// Origin names, for good, the base that a session is a clone of.
type Origin struct {
	// Version is that of the template, and zero for the built-in one.
	Version int `json:"version,omitempty"`
	// Image is the root on which the base was booted, byte for byte.
	Image    Set              `json:"image"`
	Base     Set              `json:"base"`
	Shape    runtime.Shape    `json:"shape"`
	Platform runtime.Platform `json:"platform"`
}

// References implements [snapshot.Referrer].
func (o Origin) References() []snapshot.Ref { return []snapshot.Ref{o.Image.Manifest, o.Base.Manifest} }

// LoadsOn returns nil if a host can load the base, and otherwise a problem that names each difference.
func (o Origin) LoadsOn(host runtime.Platform) error {
	var differences []string
	compare := func(what, needed, present string) {
		if needed != present {
			differences = append(differences, fmt.Sprintf("it needs %s %q and this host has %q", what, needed, present))
		}
	}
	compare("driver", o.Platform.Driver, host.Driver)
	compare("accelerator", o.Platform.Accelerator, host.Accelerator)
	compare("VMM version", o.Platform.Version, host.Version)
	compare("CPU", o.Platform.CPU, host.CPU)
	if differences == nil {
		return nil
	}
	why := strings.Join(differences, "; ")
	return protocol.ErrSnapshotMismatch.Errorf("the snapshot cannot be loaded here, and is kept: %s", why)
}

// Mounted is a volume as a session's record holds it.
type Mounted struct {
	protocol.Mount
	// Data is the volume as this session last stored it, or first saw it.
	Data snapshot.Ref `json:"data,omitempty"`
}

// Rules is what a session forbids inside its guest. It converts to the rules of the agent's hello.
type Rules struct {
	NoRoot       bool                `json:"no_root,omitempty"`
	ReadOnlyRoot bool                `json:"read_only_root,omitempty"`
	Files        protocol.FilePolicy `json:"files"`
}
