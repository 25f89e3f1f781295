// Package secrets keeps what a session's record holds sealed: its variables, its secrets, and the values to mask.
package secrets

import (
	"maps"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

const (
	// Values that were withdrawn stay masked, since running processes still have them. The oldest go first.
	maxRetired, maxRetiredBytes = 64, 128 << 10
	// A copy of a session has its memory, and with it every value that the guest was given. So the copy
	// masks those values though it is not given the secrets. The bounds hold more than one session can
	// have at a time; in a long line of copies the oldest go first.
	maxInherited, maxInheritedBytes = 1024, 512 << 10
)

// Set is a value: a change makes a new one.
type Set struct {
	// Request identifies the request that made the session, which may be repeated.
	Request   string              `json:"request"`
	Env       map[string]string   `json:"env,omitempty"`
	Secrets   Named               `json:"secrets,omitempty"`
	Processes map[guest.Key]Named `json:"processes,omitempty"`
	Retired   []string            `json:"retired,omitempty"`
	Inherited Inherited           `json:"inherited,omitzero"`
}

// Inherited is the values that came with the memory that a session started from. They are only masked.
type Inherited struct {
	// Given were given to a guest that the memory is from.
	Given []string `json:"given,omitempty"`
	// Unsure may never have been in that memory. They are masked only
	// where they come whole, so that the guest cannot guess them a byte at a time.
	Unsure []string `json:"unsure,omitempty"`
}

// Files returns the secrets' files, as the agent is told of them.
func (s Set) Files(now time.Time) guest.Secrets {
	return guest.Secrets{Files: s.Secrets.files(now), Keep: slices.Sorted(maps.Keys(s.Processes))}
}

// Update sets secrets, and removes those that are nil or have expired.
func (s Set) Update(changes map[string]*protocol.Secret, now time.Time) Set {
	kept := maps.Collect(s.Secrets.live(now))
	given := map[string]protocol.Secret{}
	for name, change := range changes {
		delete(kept, name)
		if change != nil {
			given[name] = *change
		}
	}
	gone := Named{}
	for name, secret := range s.Secrets {
		if _, stays := kept[name]; !stays {
			gone[name] = secret
		}
	}
	maps.Copy(kept, Accept(given, now))
	s.Secrets = kept
	return s.retire(gone)
}

// UpdateEnv sets variables, and removes those that are nil.
func (s Set) UpdateEnv(changes map[string]*string) Set {
	s.Env = protocol.Patch(s.Env, changes)
	return s
}

// retire keeps the values that the guest had masked for a while longer.
func (s Set) retire(gone Named) Set {
	s.Retired = newest(slices.Concat(s.Retired, gone.given()), maxRetired, maxRetiredBytes)
	return s
}

// given returns the values that the guest may have, oldest first. It never had a brokered one.
func (s Set) given() []string {
	values := slices.Concat(s.Inherited.Given, s.Retired)
	for _, own := range s.Processes {
		values = append(values, own.given()...)
	}
	return append(values, s.Secrets.given()...)
}

// Masks returns all that must be hidden.
func (s Set) Masks() mask.Set {
	withheld := slices.Clone(s.Inherited.Unsure)
	for _, secret := range s.Secrets {
		if secret.Given.Host != "" {
			withheld = append(withheld, secret.Given.Value)
		}
	}
	return mask.NewSet(s.given(), withheld)
}

// ForCopies returns what a copy of the session must mask.
func (s Set) ForCopies() Inherited { return Inherited{Given: s.given(), Unsure: s.Inherited.Unsure} }

// Inherit keeps values masked that came with the memory of another session, or of another time.
func (s Set) Inherit(more Inherited) Set {
	s.Inherited = Inherited{
		Given:  newest(slices.Concat(s.Inherited.Given, more.Given), maxInherited, maxInheritedBytes),
		Unsure: newest(slices.Concat(s.Inherited.Unsure, more.Unsure), maxInherited, maxInheritedBytes),
	}
	return s
}

// newest returns the last of the values that fit the bounds, each once, in their order.
func newest(values []string, most, mostBytes int) []string {
	var kept []string
	var size int
	seen := map[string]bool{}
	for _, value := range slices.Backward(values) {
		if seen[value] {
			continue
		}
		seen[value] = true
		size += len(value)
		if len(kept) == most || size > mostBytes {
			break
		}
		kept = append(kept, value)
	}
	slices.Reverse(kept)
	return kept
}

// Merge returns a new map, in which later entries win.
func Merge(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}
