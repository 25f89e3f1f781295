//go:build linux

package agent

import (
	"net/netip"
	"strconv"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func TestANameGetsItsOwnAddressUnlessAnotherHasIt(t *testing.T) {
	s := newAliases()
	one, two := netip.MustParseAddr("93.184.216.34"), netip.MustParseAddr("93.184.216.35")
	for _, step := range []struct {
		name  string
		known guest.Resolved
		in    string
	}{
		{"a.test", guest.Resolved{Public: []netip.Addr{one, two}}, one.String() + "/32"},
		{"a.test", guest.Resolved{Public: []netip.Addr{two, one}}, one.String() + "/32"},
		{"b.test", guest.Resolved{Public: []netip.Addr{one, two}}, two.String() + "/32"},
		{"c.test", guest.Resolved{Public: []netip.Addr{one, two}}, "28.0.0.0/15"},
		{"unknown.test", guest.Resolved{}, "28.0.0.0/15"},
		{"db.test", guest.Resolved{Internal: true}, "198.18.0.0/15"},
	} {
		address := s.addressOf(step.name, step.known)
		host, resolved := s.hostOf(address)
		isReal := address == one || address == two
		if !netip.MustParsePrefix(step.in).Contains(address) || host != step.name || resolved.IsValid() != isReal {
			t.Errorf("%s got %v, which stands for %s at %v", step.name, address, host, resolved)
		}
		if again := s.addressOf(step.name, step.known); again != address {
			t.Errorf("%s got %v and then %v", step.name, address, again)
		}
	}
}

func TestAliasesAreBoundedAndNeverMistaken(t *testing.T) {
	s := newAliases()
	first := s.addressOf("first.test", guest.Resolved{})
	guestsSubnet := netip.MustParsePrefix("198.18.0.0/24")
	for i := range maxNames {
		name := strconv.Itoa(i) + ".test"
		address := s.addressOf(name, guest.Resolved{Internal: true})
		if host, _ := s.hostOf(address); host != name || guestsSubnet.Contains(address) {
			t.Fatalf("%s got %v, which stands for %s", name, address, host)
		}
	}
	if host, _ := s.hostOf(first); host != first.String() || len(s.names) != maxNames {
		t.Errorf("the oldest address stands for %q, among %d", host, len(s.names))
	}
}
