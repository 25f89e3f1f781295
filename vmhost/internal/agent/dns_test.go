//go:build linux

package agent

import (
	"net/netip"
	"strconv"
	"testing"
)

func TestAliasesAreBoundedAndNeverMistaken(t *testing.T) {
	s := newAliases()
	first := s.addressOf("first.test")
	if s.addressOf("first.test") != first || s.nameOf(first) != "first.test" {
		t.Fatalf("%v stands for %q", first, s.nameOf(first))
	}
	for i := range maxNames {
		if name := strconv.Itoa(i) + ".test"; s.nameOf(s.addressOf(name)) != name {
			t.Fatalf("%s was mistaken", name)
		}
	}
	if got := s.nameOf(first); got != first.String() || len(s.addresses) != maxNames {
		t.Errorf("the oldest address stands for %q, among %d", got, len(s.addresses))
	}
	guestsOwn := netip.MustParseAddr("198.18.0.1")
	for _, serial := range []uint32{0, aliasCount - 1, aliasCount} {
		address := aliasAddress(serial)
		if !netip.MustParsePrefix("198.18.0.0/15").Contains(address) || address == guestsOwn {
			t.Errorf("number %d is %v", serial, address)
		}
	}
}
