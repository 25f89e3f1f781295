//go:build linux

package session

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// metrics is a guest's reports since it woke, thinned out.
type metrics struct {
	samples []protocol.Sample
	last    sample // from which the next one's CPU is counted
	// unmeasured means that the agent is too old to report its memory.
	unmeasured bool
}

// observe takes in a report, which can claim no more than the machine has. The first only starts the count.
func (m *metrics) observe(at time.Time, status guest.Status, limits protocol.Limits) {
	m.unmeasured = status.Memory == 0
	if m.last.at.IsZero() {
		m.last = sample{at, status.CPU}
		return
	}
	since := at.Sub(m.last.at)
	if since <= 0 || len(m.samples) > 0 && since < protocol.SampleEvery {
		return
	}
	cores := min(max(0, float64(status.CPU-m.last.cpu))/float64(since), float64(limits.VCPUs))
	memory := int64(limits.MemoryMiB) << 20
	if len(m.samples) == protocol.MaxSamples {
		m.samples = m.samples[1:]
	}
	m.samples = append(m.samples, protocol.Sample{
		At: at.UTC(), CPUPercent: 100 * cores, DiskUsedBytes: min(status.DiskUsed, int64(limits.DiskMiB)<<20),
		MemoryBytes: min(status.Memory, memory), CacheBytes: min(status.Cache, memory),
	})
	m.last = sample{at, status.CPU}
}

// Metrics returns the samples since the session last woke, without waking it.
func (s *Session) Metrics() (protocol.Metrics, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := protocol.Metrics{Samples: []protocol.Sample{}}
	switch {
	case s.awake == nil:
	case s.awake.metrics.unmeasured:
		return found, protocol.ErrRestartRequired.Errorf(
			"the session's agent is too old to report its memory; restart the session")
	case len(s.awake.metrics.samples) > 0:
		found.Samples = slices.Clone(s.awake.metrics.samples)
	}
	return found, nil
}
