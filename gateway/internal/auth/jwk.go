package auth

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

// publishedKey is a key of an issuer's set that can verify tokens.
type publishedKey struct {
	id     string
	method jwt.SigningMethod
	key    any
}

// parseKeySet returns the signing keys of a set, and why each that Berth cannot use was left out.
// One such key does not cost an issuer the rest.
func parseKeySet(body []byte) (keys []publishedKey, unusable []error, err error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(body, &set); err != nil || set.Keys == nil {
		return nil, nil, errors.New(`jwks_url did not answer with a JSON object that has "keys"`)
	}
	for i, raw := range set.Keys {
		var listed jwkset.JWKMarshal
		if err := json.Unmarshal(raw, &listed); err != nil {
			unusable = append(unusable, fmt.Errorf("key %d: %w", i+1, err))
			continue
		}
		if listed.USE != "" && listed.USE != jwkset.UseSig {
			continue
		}
		key, err := parseKey(listed)
		if err != nil {
			unusable = append(unusable, fmt.Errorf("key %d, with kid %.80q: %w", i+1, listed.KID, err))
			continue
		}
		keys = append(keys, key)
	}
	return keys, unusable, nil
}

// parseKey reads only the numbers of the key. The set is trusted for where it came from, so its
// certificates and their thumbprints prove nothing, and providers such as Auth0 spell them in ways of their own.
func parseKey(listed jwkset.JWKMarshal) (publishedKey, error) {
	bare := jwkset.JWKMarshal{KTY: listed.KTY, CRV: listed.CRV, X: listed.X, Y: listed.Y, N: listed.N, E: listed.E}
	parsed, err := jwkset.NewJWKFromMarshal(bare, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
	if err != nil {
		return publishedKey{}, err
	}
	method := methodFor(parsed.Key())
	if method == nil {
		return publishedKey{}, errKeyKind
	}
	if listed.ALG != "" && listed.ALG.String() != method.Alg() {
		return publishedKey{}, fmt.Errorf("its alg is %.20q, and Berth uses such a key only for %s",
			listed.ALG, method.Alg())
	}
	return publishedKey{id: listed.KID, method: method, key: parsed.Key()}, nil
}
