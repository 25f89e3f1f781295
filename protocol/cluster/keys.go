package cluster

import (
	"bytes"

	"github.com/golang-jwt/jwt/v5"
)

// A ring is one or more keys, each on a line of its own. The first signs and all
// are accepted, so a key can be replaced while what it signed is still in use.

// Keys returns a ring's keys.
func Keys(ring []byte) [][]byte { return bytes.Split(bytes.TrimSpace(ring), []byte("\n")) }

// SigningKey returns a ring's first key.
func SigningKey(ring []byte) []byte { return Keys(ring)[0] }

// AcceptedKeys returns a ring's keys as the JWT library takes them.
func AcceptedKeys(ring []byte) (set jwt.VerificationKeySet) {
	for _, key := range Keys(ring) {
		if len(key) > 0 {
			set.Keys = append(set.Keys, key)
		}
	}
	return set
}
