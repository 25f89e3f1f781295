package guest

// MaxShells bounds the named shells of a machine, and the names that its host remembers.
const MaxShells = 16384
