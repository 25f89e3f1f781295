package protocol

import (
	"io/fs"
	"strconv"
)

// MaxModeBits is the greatest mode: the permissions, with the setuid, setgid and sticky bits.
const MaxModeBits = 0o7777

// specialBits are those that [fs.FileMode] keeps elsewhere than chmod does.
var specialBits = map[uint32]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}

// ModeFromBits returns the mode that chmod means by bits.
func ModeFromBits(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits).Perm()
	for bit, flag := range specialBits {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// ModeBits returns a mode as chmod takes it. One that is written that way already, such as 0o1777, stays as it is.
func ModeBits(mode fs.FileMode) uint32 {
	bits := uint32(mode) & MaxModeBits
	for bit, flag := range specialBits {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return bits
}

// FileMode returns Mode as the standard library's type, without the file's type. It is zero unless Mode is octal.
func (f FileInfo) FileMode() fs.FileMode {
	bits, _ := strconv.ParseUint(f.Mode, 8, 32)
	return ModeFromBits(uint32(bits))
}
