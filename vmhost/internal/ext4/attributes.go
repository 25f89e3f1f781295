package ext4

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"
)

// The attributes that hold ACLs.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

const (
	attributeMagic      = 0xea020000
	attributeEntrySize  = 16
	attributeHeaderSize = 32 // of a block
	attributeEndSize    = 4

	// inlineAttributesAt is where a written inode has the magic number, which its list follows.
	inlineAttributesAt = 0x80 + extraInodeSize
)

// attributePrefixes are the starts of names, by the number that stands for each. Linux shows no others.
var attributePrefixes = map[byte]string{1: "user.", 2: AccessACL, 3: DefaultACL, 4: "trusted.", 6: "security."}

func (r *reader) readAttributes(f *File, raw []byte) (err error) {
	if at := int64(le.Uint32(raw[0x68:])); at != 0 {
		f.Attributes, err = r.attributeBlock(f, at)
		if err != nil {
			return err
		}
	}
	at := 0x80 + int(le.Uint16(raw[0x80:]))
	if at+4 > len(raw) || le.Uint32(raw[at:]) != attributeMagic {
		return nil
	}
	inline, err := decodeAttributes(raw[at+4:], 0)
	if len(inline) > 0 {
		maps.Copy(inline, f.Attributes)
		f.Attributes = inline
	}
	return err
}

// attributeBlock reads a block that many files may share.
func (r *reader) attributeBlock(f *File, at int64) (map[string]string, error) {
	if attributes, found := r.sharedAttributes[at]; found {
		return attributes, nil
	}
	block, err := r.mapBlock(f, at)
	if err != nil {
		return nil, err
	}
	if le.Uint32(block) != attributeMagic {
		return nil, damaged("inode %d has a broken block of attributes", f.number)
	}
	r.sharedAttributes[at], err = decodeAttributes(block, attributeHeaderSize)
	return r.sharedAttributes[at], err
}

// decodeAttributes reads the list that starts at an offset in area.
func decodeAttributes(area []byte, at int) (attributes map[string]string, err error) {
	room := int64(len(area))
	for at+attributeEntrySize <= len(area) && le.Uint32(area[at:]) != 0 {
		entry := area[at:]
		nameEnd := attributeEntrySize + int(entry[0])
		start := int64(le.Uint16(entry[2:]))
		size := int64(le.Uint32(entry[8:]))
		room -= size
		if nameEnd > len(entry) || start+size > int64(len(area)) || room < 0 {
			return nil, damaged("an attribute does not fit its place")
		}
		at += int(roundUp(int64(nameEnd), 4))
		prefix, known := attributePrefixes[entry[1]]
		if !known {
			continue
		}
		name := prefix + string(entry[attributeEntrySize:nameEnd])
		value := area[start : start+size]
		if name == AccessACL || name == DefaultACL {
			value = expandACL(value)
		}
		if attributes == nil {
			attributes = map[string]string{}
		}
		attributes[name] = string(value)
	}
	return attributes, nil
}

// On disk an ACL has its own version, and an id only in the entries that name a user or a group.
const (
	aclOnDisk   = 1
	aclInMemory = 2
)

func aclHasID(entry []byte) bool {
	const user, group = 0x2, 0x8
	return entry[0] == user || entry[0] == group
}

func expandACL(stored []byte) []byte {
	if len(stored) < 4 || le.Uint32(stored) != aclOnDisk {
		return stored // tar2ext4 stores it as getxattr gave it
	}
	acl := le.AppendUint32(nil, aclInMemory)
	for rest := stored[4:]; len(rest) >= 4; {
		if aclHasID(rest) && len(rest) >= 8 {
			acl = append(acl, rest[:8]...)
			rest = rest[8:]
			continue
		}
		acl = append(acl, rest[:4]...)
		acl = le.AppendUint32(acl, 1<<32-1)
		rest = rest[4:]
	}
	return acl
}

func shrinkACL(acl []byte) []byte {
	stored := le.AppendUint32(nil, aclOnDisk)
	for at := 4; at+8 <= len(acl); at += 8 {
		stored = append(stored, acl[at:at+4]...)
		if aclHasID(acl[at:]) {
			stored = append(stored, acl[at+4:at+8]...)
		}
	}
	return stored
}

// attribute is in the form that is stored.
type attribute struct {
	prefix byte
	name   string
	value  []byte
}

func (a attribute) entrySize() int { return attributeEntrySize + (len(a.name)+3)&^3 }
func (a attribute) valueSize() int { return (len(a.value) + 3) &^ 3 }
func (a attribute) size() int      { return a.entrySize() + a.valueSize() }

// splitAttributes shares a file's attributes between its inode and one block, which is all the room that ext4 has.
// ACLs come first and then the smallest. What does not fit is left out: the alternative is to store no file at all.
func splitAttributes(attributes map[string]string) (inline, block []attribute) {
	var acls, others []attribute
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		for number, prefix := range attributePrefixes {
			rest, found := strings.CutPrefix(name, prefix)
			if !found || len(rest) > maxNameBytes {
				continue
			}
			value := []byte(attributes[name])
			if name == AccessACL || name == DefaultACL {
				acls = append(acls, attribute{number, rest, shrinkACL(value)})
			} else {
				others = append(others, attribute{number, rest, value})
			}
		}
	}
	slices.SortStableFunc(others, func(a, b attribute) int { return a.size() - b.size() })
	inlineRoom := inodeSize - inlineAttributesAt - 4 - attributeEndSize
	blockRoom := BlockSize - attributeHeaderSize - attributeEndSize
	for _, a := range append(acls, others...) {
		switch {
		case a.size() <= inlineRoom:
			inline = append(inline, a)
			inlineRoom -= a.size()
		case a.size() <= blockRoom:
			block = append(block, a)
			blockRoom -= a.size()
		}
	}
	return inline, block
}

// putAttributes writes a list at an offset in area, in the order in which Linux searches, and its values at the end.
func putAttributes(area []byte, at int, list []attribute) {
	slices.SortFunc(list, func(a, b attribute) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), len(a.name)-len(b.name), strings.Compare(a.name, b.name))
	})
	valueAt := len(area)
	for _, a := range list {
		valueAt -= a.valueSize()
		copy(area[valueAt:], a.value)
		entry := area[at:]
		entry[0] = byte(len(a.name))
		entry[1] = a.prefix
		if len(a.value) > 0 {
			le.PutUint16(entry[2:], uint16(valueAt))
		}
		le.PutUint32(entry[8:], uint32(len(a.value)))
		le.PutUint32(entry[12:], attributeHash(a.name, area[valueAt:valueAt+a.valueSize()]))
		copy(entry[attributeEntrySize:], a.name)
		at += a.entrySize()
	}
}

func attributeHash(name string, paddedValue []byte) (hash uint32) {
	for _, c := range []byte(name) {
		hash = bits.RotateLeft32(hash, 5) ^ uint32(c)
	}
	for word := range slices.Chunk(paddedValue, 4) {
		hash = bits.RotateLeft32(hash, 16) ^ le.Uint32(word)
	}
	return hash
}

// writeAttributes writes into raw, and into the last of the inode's blocks for that.
func (w *writer) writeAttributes(n *inode, raw []byte) error {
	inline, outside := splitAttributes(n.file.Attributes)
	if len(inline) > 0 {
		le.PutUint32(raw[inlineAttributesAt:], attributeMagic)
		putAttributes(raw[inlineAttributesAt+4:], 0, inline)
	}
	if len(outside) == 0 {
		return nil
	}
	at := n.mapBlocks[len(n.mapBlocks)-1]
	le.PutUint32(raw[0x68:], uint32(at))
	block := make([]byte, BlockSize)
	le.PutUint32(block[0x00:], attributeMagic)
	le.PutUint32(block[0x04:], 1) // how many files share it
	le.PutUint32(block[0x08:], 1) // how many blocks it has
	putAttributes(block, attributeHeaderSize, outside)
	le.PutUint32(block[0x10:], checksum(w.seed, le.AppendUint64(nil, uint64(at)), block))
	return w.writeBlocks(at, block)
}
