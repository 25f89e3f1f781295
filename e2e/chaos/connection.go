package chaos

import "slices"

// RoundTrips is how many lines must come back to show that one was sent, and answered, after some moment.
const RoundTrips = 2

// connection is a session's latest connection to a port.
type connection struct {
	gateway string
	lines   int
	// pausing lasts until a pause is acknowledged, since one that fails is tried again.
	pausing bool
	// doubt is how many more lines show that it has outlived the last thing that might have cut it.
	doubt int
	// owed is how many more must come back while an upload is held.
	owed int
}

// followConnection lets only a pause that was asked for, or a fault on the connection's own path, cut it.
func (s *session) followConnection(e Event) {
	c := &s.connection
	switch e.Kind {
	case Dialing:
		c.gateway, c.lines, c.doubt = e.Gateway, 0, 0
	case Pausing:
		c.pausing = true
	case Paused:
		c.pausing = false
	case Held:
		c.owed = RoundTrips
	case Carried:
		c.lines++
		c.doubt--
		c.owed--
		if want := Line(0, c.lines); e.Text != want {
			s.report(WrongBytes, "got %q on its connection, not %s", e.Text, want)
		}
	case Cut:
		if c.doubt <= 0 {
			s.report(Interrupted, "had its connection cut after %d lines, at %s, with no fault on its path: %s",
				c.lines, e.At.Format("15:04:05.000"), e.Text)
		}
	case Healed:
		if e.Fault == StallBucket && c.owed > 0 {
			s.report(Interrupted, "stood still while its upload waited for the bucket")
			c.owed = 0
		}
	}
	gatewayIsStruck := slices.ContainsFunc(s.faults.active, func(struck Event) bool {
		return struck.Gateway != "" && struck.Gateway == c.gateway
	})
	leaseMayLapse := e.At.Before(s.faults.lapsesBy)
	if c.pausing || gatewayIsStruck || leaseMayLapse || s.faults.now >= cuts {
		c.doubt = RoundTrips
	}
}
