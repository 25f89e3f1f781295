package offer

import (
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// Need is what a new session asks of its runtime. Any runtime meets the zero Need.
type Need struct {
	// Asked is the request's isolation, and Allowed the tenant's. Each is empty for any.
	Asked   protocol.Isolation
	Allowed []protocol.Isolation
	// MicroVM is set for a template that brings a kernel, or whose recipe asks for a microVM.
	MicroVM bool
}

const onlyMicroVM = "the template needs isolation: microvm, by its recipe or for a kernel of its own"

// Check refuses a need that no host could meet.
func (n Need) Check() error {
	switch {
	case n.Asked != "" && !n.allows(n.Asked):
		return protocol.ErrLimitExceeded.Errorf("isolation may only be %s, not %s", n.Allowed[0], n.Asked)
	case n.MicroVM && n.Asked == protocol.IsolationGVisor:
		return protocol.ErrInvalidRequest.Errorf("%s, so isolation cannot be %s", onlyMicroVM, n.Asked)
	case n.MicroVM && !n.allows(protocol.IsolationMicroVM):
		return protocol.ErrLimitExceeded.Errorf("%s, and isolation may only be %s", onlyMicroVM, n.Allowed[0])
	}
	return nil
}

func (n Need) allows(isolation protocol.Isolation) bool {
	return len(n.Allowed) == 0 || slices.Contains(n.Allowed, isolation)
}

func (n Need) metBy(isolation protocol.Isolation) bool {
	asked := n.Asked == "" || n.Asked == isolation
	return asked && n.allows(isolation) && (!n.MicroVM || isolation == protocol.IsolationMicroVM)
}

// unavailable is the answer of a host that has no runtime for the need. A caller sees it only if every host has none.
func (n Need) unavailable(advice string) error {
	refuse := protocol.ErrIsolationUnavailable.Errorf
	switch {
	case n.MicroVM:
		return refuse("%s, and no vmhost offers one; %s", onlyMicroVM, advice)
	case n.Asked != "":
		return refuse("no vmhost offers isolation %s; %s", n.Asked, advice)
	case len(n.Allowed) == 1:
		return refuse("isolation may only be %s, which no vmhost offers; %s", n.Allowed[0], advice)
	}
	return refuse("no vmhost has a runtime for new sessions; %s", advice)
}
