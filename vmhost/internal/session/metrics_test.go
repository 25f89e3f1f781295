//go:build linux

package session

import (
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func TestMetricsAreThinnedOutAndBounded(t *testing.T) {
	var m metrics
	limits := protocol.Limits{VCPUs: 2, MemoryMiB: 256, DiskMiB: 64}
	began := time.Now()
	var at time.Duration
	for ; at < 2*time.Hour; at += time.Second {
		m.observe(began.Add(at), guest.Status{CPU: at / 2, Memory: 5 << 20, Cache: 7, DiskUsed: 9}, limits)
	}
	last, before := m.samples[len(m.samples)-1], m.samples[len(m.samples)-2]
	want := protocol.Sample{
		At: before.At.Add(protocol.SampleEvery), CPUPercent: 50, MemoryBytes: 5 << 20, CacheBytes: 7, DiskUsedBytes: 9,
	}
	if len(m.samples) != protocol.MaxSamples || last != want {
		t.Fatalf("the last of %d samples is %+v, want %+v", len(m.samples), last, want)
	}

	const lie = 1 << 62
	m.observe(began.Add(at+time.Minute), guest.Status{CPU: lie, Memory: lie, DiskUsed: lie}, limits)
	if got := m.samples[len(m.samples)-1]; got.CPUPercent != 200 || got.MemoryBytes != 256<<20 ||
		got.DiskUsedBytes != 64<<20 {
		t.Errorf("a guest that claims more than it has shows as %+v", got)
	}
}
