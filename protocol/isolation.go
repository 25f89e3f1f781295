package protocol

import "slices"

// Isolation is what stands between a session and its host.
type Isolation string

// The isolations. In a request, empty asks for the best on offer.
const (
	IsolationMicroVM Isolation = "microvm" // a virtual machine, with a Linux kernel of its own
	IsolationGVisor  Isolation = "gvisor"  // gVisor's kernel, which runs in user space
)

// Validate returns a problem unless i is an isolation or is empty.
func (i Isolation) Validate() error {
	if i != "" && i != IsolationMicroVM && i != IsolationGVisor {
		return ErrInvalidRequest.Errorf("isolation must be %s or %s, not %.40q", IsolationMicroVM, IsolationGVisor, i)
	}
	return nil
}

// CheckIsolations returns a problem unless a list of those that are allowed is nil, or lets some session be made.
func CheckIsolations(allowed []Isolation) error {
	unknown := func(i Isolation) bool { return i == "" || i.Validate() != nil }
	if allowed != nil && (len(allowed) == 0 || len(allowed) > 2 || slices.ContainsFunc(allowed, unknown)) {
		return ErrInvalidRequest.Errorf("isolations must list %s, %s or both", IsolationMicroVM, IsolationGVisor)
	}
	return nil
}
