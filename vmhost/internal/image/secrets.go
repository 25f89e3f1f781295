package image

import (
	"archive/tar"
	"bytes"
	"io"
)

// MarkSecrets looks for values, which are given by name, in what the last layer has written, and reports whether it
// found one.
func (t *Tree) MarkSecrets(values map[string][]byte) (found bool, err error) {
	if len(values) == 0 {
		return false, nil
	}
	longest := 0
	for _, value := range values {
		longest = max(longest, len(value))
	}
	const stride = 1 << 20
	buffer := make([]byte, stride+longest)
	err = t.root.each("/", func(name string, e *entry) error {
		if e.layer != t.layer {
			return nil
		}
		text := name + "\x00" + e.target
		for _, value := range e.attributes {
			text += "\x00" + value
		}
		secret := firstIn([]byte(text), values)
		for at := int64(0); secret == "" && e.kind == tar.TypeReg && at < e.size; at += stride {
			part := buffer[:min(int64(len(buffer)), e.size-at)]
			if _, err := io.ReadFull(io.NewSectionReader(e.content, e.offset+at, e.size-at), part); err != nil {
				return err
			}
			secret = firstIn(part, values)
		}
		if secret != "" {
			e.secret, found = secret, true
		}
		return nil
	})
	return found, err
}

func firstIn(data []byte, values map[string][]byte) string {
	for name, value := range values {
		if bytes.Contains(data, value) {
			return name
		}
	}
	return ""
}

// Marked returns a path that MarkSecrets has marked, and the secret's name, or nothing.
func (t *Tree) Marked() (file, secret string) {
	_ = t.root.each("/", func(name string, e *entry) error {
		if e.secret != "" && file == "" {
			file, secret = name, e.secret
		}
		return nil
	})
	return file, secret
}
