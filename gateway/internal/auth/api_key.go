package auth

import (
	"encoding/hex"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

const apiKeyPrefix = "e2b_"

// APIKey spells a token as E2B's SDKs want their keys: a prefix, and then only hex digits.
func APIKey(token string) string { return apiKeyPrefix + hex.EncodeToString([]byte(token)) }

// TokenOfAPIKey undoes [APIKey]. What lacks the prefix is taken for a token, such as an outside issuer's.
func TokenOfAPIKey(key string) (string, error) {
	key = strings.TrimSpace(key)
	if key == "" {
		return "", protocol.ErrTokenMissing.Errorf("set E2B_API_KEY to what `berth token --e2b` prints")
	}
	digits, spelled := strings.CutPrefix(key, apiKeyPrefix)
	if !spelled {
		return key, nil
	}
	token, err := hex.DecodeString(digits)
	if err != nil || !strings.HasPrefix(string(token), "eyJ") {
		return "", protocol.ErrTokenInvalid.Errorf("this API key is not Berth's; `berth token --e2b` prints one")
	}
	return string(token), nil
}
