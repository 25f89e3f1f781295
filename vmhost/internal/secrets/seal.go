package secrets

import (
	"encoding/json"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Seal puts the set in a session's record, with what may be shown of it.
func (s Set) Seal(vault *snapshot.Vault, r *record.Record) {
	r.Private = seal(vault, r.Prefix()+"private", s)
	r.Secrets = s.Secrets.describe(time.Now())
}

// Unseal returns the set in a session's record.
func Unseal(vault *snapshot.Vault, r record.Record) (set Set, err error) {
	err = unseal(vault, r.Prefix()+"private", r.Private, &set)
	return set, err
}

// SealSnapshot puts in a named snapshot the variables of its sessions, and what they must mask.
func (s Set) SealSnapshot(vault *snapshot.Vault, named *record.Snapshot) {
	named.Env = seal(vault, named.Key(), s.Env)
	s.sealMasked(vault, named)
}

func (s Set) sealMasked(vault *snapshot.Vault, named *record.Snapshot) {
	named.Masked = seal(vault, named.Key()+"/masked", s.ForCopies())
}

// MaskedIn returns the values that a named snapshot's memory may hold.
func MaskedIn(vault *snapshot.Vault, named record.Snapshot) (values Inherited, err error) {
	if named.Masked != nil {
		err = unseal(vault, named.Key()+"/masked", named.Masked, &values)
	}
	return values, err
}

// WithSnapshot returns the set of a session that starts from a named snapshot. Its own variables win.
func (s Set) WithSnapshot(vault *snapshot.Vault, named record.Snapshot) (Set, error) {
	var env map[string]string
	if err := unseal(vault, named.Key(), named.Env, &env); err != nil {
		return s, err
	}
	masked, err := MaskedIn(vault, named)
	s.Env = Merge(env, s.Env)
	return s.Inherit(masked), err
}

func seal(vault *snapshot.Vault, name string, value any) []byte {
	plain, _ := json.Marshal(value) // strings and times
	return vault.Seal(name, plain)
}

func unseal(vault *snapshot.Vault, name string, sealed []byte, into any) error {
	plain, err := vault.Unseal(name, sealed)
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, into)
}
