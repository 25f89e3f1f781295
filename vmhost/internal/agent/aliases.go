//go:build linux

package agent

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// maxNames is far less than a range of stand-ins holds, so a free one is soon found.
const maxNames = 8192

// standIns is a range of addresses for the names that cannot have their real one.
type standIns struct {
	first netip.Addr
	count uint32
}

var (
	// internalStandIns are those of 198.18.0.0/15 outside the guest's subnet. Programs take them for private.
	internalStandIns = standIns{netip.MustParseAddr("198.18.1.0"), 1<<17 - 512}
	// publicStandIns must pass the checks of programs that refuse private addresses, as no reserved range does.
	// They are from a block that is assigned, but offers the public no service.
	publicStandIns = standIns{netip.MustParseAddr("28.0.1.0"), 1<<17 - 512}
)

func (r standIns) at(serial uint32) netip.Addr {
	address := r.first.As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+serial%r.count)
	return netip.AddrFrom4(address)
}

// aliases gives each name an address of its own, so that a connection tells which name it is for.
// That is a real address of the name's, unless another name has it.
type aliases struct {
	mu    sync.Mutex
	names map[netip.Addr]alias
	given []netip.Addr // oldest first
}

type alias struct {
	name   string
	isReal bool
}

func newAliases() *aliases { return &aliases{names: map[netip.Addr]alias{}} }

func (s *aliases) addressOf(name string, known guest.Resolved) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A name keeps the address that it has, however the host orders them, and so leaves the rest to others.
	for _, address := range known.Public {
		if s.names[address].name == name {
			return address
		}
	}
	for _, address := range known.Public {
		if s.claim(address, alias{name, true}) {
			return address
		}
	}
	spare := publicStandIns
	if known.Internal {
		spare = internalStandIns
	}
	for serial := crc32.ChecksumIEEE([]byte(name)); ; serial++ {
		if address := spare.at(serial); s.claim(address, alias{name, false}) {
			return address
		}
	}
}

// claim reports whether the address now stands for the name.
func (s *aliases) claim(address netip.Addr, wanted alias) bool {
	if holder, taken := s.names[address]; taken {
		return holder.name == wanted.name
	}
	if len(s.given) == maxNames {
		delete(s.names, s.given[0])
		s.given = s.given[1:]
	}
	s.names[address] = wanted
	s.given = append(s.given, address)
	return true
}

// hostOf returns the name that an address stands for, or else the address. resolved is set if it is the name's own.
func (s *aliases) hostOf(address netip.Addr) (host string, resolved netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	holder, known := s.names[address]
	if !known {
		return address.String(), netip.Addr{}
	}
	if !holder.isReal {
		return holder.name, netip.Addr{}
	}
	return holder.name, address
}
