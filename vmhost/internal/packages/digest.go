package packages

import (
	"crypto"
	_ "crypto/md5" // registries still list the weak ones
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"strings"
)

var algorithms = map[string]crypto.Hash{
	"md5": crypto.MD5, "sha1": crypto.SHA1,
	"sha224": crypto.SHA224, "sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512,
}

// A digest is a file's hash. The zero value is none.
type digest struct {
	algorithm string
	hex       string
}

// newDigest takes a sum in hex or base64, and returns none unless it suits the algorithm.
func newDigest(algorithm, sum string) digest {
	algorithm = strings.ToLower(algorithm)
	if hash, ok := algorithms[algorithm]; ok {
		for _, decode := range []func(string) ([]byte, error){hex.DecodeString, base64.StdEncoding.DecodeString} {
			if raw, err := decode(sum); err == nil && len(raw) == hash.Size() {
				return digest{algorithm, hex.EncodeToString(raw)}
			}
		}
	}
	return digest{}
}

// parseDigest reads sha256=HEX, sha256:HEX or sha512-BASE64.
func parseDigest(text string) digest {
	i := strings.IndexAny(text, "=:-")
	if i < 0 {
		return digest{}
	}
	return newDigest(text[:i], text[i+1:])
}

func (d digest) none() bool { return d.algorithm == "" }

func (d digest) size() int { return len(d.hex) / 2 }

func (d digest) strong() bool { return d.size() >= crypto.SHA256.Size() }

func (d digest) String() string { return d.algorithm + "=" + d.hex }
