package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	// splitHeader starts a manifest whose index lies in parts. A release that knows no parts
	// refuses it, and so never takes them, or the packs that they name, for unused.
	splitHeader = "BERTH\x00\x00\x02"
	// sealBytes is what sealing adds: the header, a nonce and a tag.
	sealBytes = len(header) + 12 + 16
)

// maxPartBytes is how much of a compressed index one object holds. Tests lower it.
var maxPartBytes = bucket.MaxObjectBytes - sealBytes

// head is the content of a manifest that starts with splitHeader.
type head struct {
	// Parts lie among the packs. Unsealed and joined in this order, they are the compressed index.
	Parts []string `json:"parts"`
}

// putIndex stores a compressed index as the manifest of that name. It returns the sizes of its parts, if it has any.
func (w *Writer) putIndex(name string, packed []byte) (parts map[string]int, err error) {
	if len(packed) <= maxPartBytes {
		return nil, w.put(name, w.vault.Seal(name, packed))
	}
	var h head
	parts = map[string]int{}
	for piece := range slices.Chunk(packed, maxPartBytes) {
		part := w.newName("packs/")
		sealed := w.vault.Seal(part, piece)
		if err := w.put(part, sealed); err != nil {
			return nil, err
		}
		h.Parts = append(h.Parts, part)
		parts[part] = len(sealed)
	}
	plain, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	return parts, w.put(name, w.vault.seal(splitHeader, name, plain))
}

// fetchIndex returns what putIndex was given, and what it returned.
func (v *Vault) fetchIndex(ctx context.Context, name string) (packed []byte, parts map[string]int, err error) {
	sealed, err := v.get(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if !bytes.HasPrefix(sealed, []byte(splitHeader)) {
		packed, err = v.Unseal(name, sealed)
		return packed, nil, err
	}
	plain, err := v.open(splitHeader, name, sealed)
	if err != nil {
		return nil, nil, err
	}
	var h head
	if json.Unmarshal(plain, &h) != nil {
		return nil, nil, damaged(name, "is not a manifest")
	}
	parts = map[string]int{}
	for _, part := range h.Parts {
		sealed, err := v.get(ctx, part)
		if err != nil {
			return nil, nil, err
		}
		piece, err := v.Unseal(part, sealed)
		if err != nil {
			return nil, nil, err
		}
		packed = append(packed, piece...)
		parts[part] = len(sealed)
	}
	return packed, parts, nil
}
