package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol/cluster"
)

// proofLength is 80 bits, which leaves an id room for a port in one label of a host name.
const proofLength = 16

// ID is the id of a sandbox. As at E2B, whoever knows it can reach the sandbox's ports, unless those are private.
// So it is more than the session's id, which is no secret: it also leads to the tenant, and cannot be guessed.
type ID struct {
	Session      string
	tenantDigest string
	proof        string
}

var idPattern = regexp.MustCompile(
	fmt.Sprintf(`^s[-_]([a-z2-7]{20})(?:-([a-z2-7]{%d})([a-z2-7]{%d}))?$`, cluster.TenantDigestLength, proofLength))

// ParseID also takes the id of a session, which proves nothing.
func ParseID(text string) (ID, bool) {
	match := idPattern.FindStringSubmatch(text)
	if match == nil {
		return ID{}, false
	}
	return ID{Session: "s_" + match[1], tenantDigest: match[2], proof: match[3]}, true
}

// IDOf returns the id of the sandbox that a session is.
func (g *Gate) IDOf(tenant, session string) ID {
	id := ID{Session: session, tenantDigest: cluster.TenantDigest(tenant)}
	id.proof = id.sign(cluster.SigningKey(g.key()), "id")[:proofLength]
	return id
}

func (id ID) String() string {
	return cluster.SessionLabel(id.Session) + "-" + id.tenantDigest + id.proof
}

func (id ID) sign(key []byte, purpose string) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintln(mac, "e2b", purpose, id.tenantDigest, id.Session)
	return strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(mac.Sum(nil)))
}

// genuine reports whether a gateway made the id.
func (g *Gate) genuine(id ID) bool {
	return g.anyKey(id.proof, func(key []byte) string { return id.sign(key, "id")[:proofLength] })
}

// anyKey reports whether a secret is what some key of the ring gives.
func (g *Gate) anyKey(secret string, derive func(key []byte) string) bool {
	return slices.ContainsFunc(cluster.Keys(g.key()), func(key []byte) bool {
		return hmac.Equal([]byte(secret), []byte(derive(key)))
	})
}
