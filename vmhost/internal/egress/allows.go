package egress

// Allows reports whether a list, as in network.allow, has a host and port.
func Allows(allow []string, authority string) bool {
	to, ok := parseAuthority(authority)
	return ok && parseEntries(allow).contain(to.entry())
}
