//go:build linux

package session

import (
	"cmp"
	"context"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// outside is what a session has beside its machine: the way out, and what it has used.
type outside struct {
	door     *egress.Door
	counter  *packages.Counter
	since    time.Time
	settings time.Time // of the tenant, as the door has them; owned by run

	// Guarded by the session's lock.
	seen record.Seen   // as of the guest's last report, without what the fields above count
	last *guest.Status // that report, or nil
}

// openOutside comes before the guest of a new machine runs.
func (s *Session) openOutside(r record.Record, p private) *outside {
	h, used := s.host, r.Seen.Usage
	note := func(event protocol.AuditEvent) { s.note(caller{}, event) }
	o := &outside{since: time.Now(), seen: r.Seen}
	o.counter = h.Packages.Open(packages.Options{
		Tenant: s.tenant, Policy: r.Packages, Limit: int64(r.Limits.PackagesMiB) << 20, Used: used.PackageBytes, Record: note,
	})
	o.door = h.Egress.Open(egress.Options{
		Rules: s.rules(r, p), Authority: s.authority, Registry: o.counter,
		Sent: used.NetworkSentBytes, Received: used.NetworkReceivedBytes, Record: note, Mask: s.Mask,
	})
	return o
}

func (s *Session) rules(r record.Record, p private) egress.Rules {
	return egress.Rules{
		Allow: r.Network, Ceiling: s.policy().MaxNetwork, Credentials: p.Secrets.credentials(time.Now()),
		Bytes: int64(r.Limits.NetworkMiB) << 20, BytesPerSecond: int64(r.Limits.NetworkKiBPerSecond) << 10,
	}
}

// trust makes the tenant's certificate authority, which its forks and snapshots trust too.
func (s *Session) trust() (err error) {
	if err = s.unlock(); err == nil && s.authority == nil {
		s.authority, err = egress.NewAuthority(s.vault.Derive("authority"))
	}
	return err
}

// observe adds what the guest has used since its last report. Its counts go on from a snapshot, so the first only sets the start.
func (o *outside) observe(status guest.Status) {
	u, last := &o.seen.Usage, *cmp.Or(o.last, &status)
	const most = 1 << 50 // so that no guest makes a sum overflow
	grow := func(total *int64, from, to int64) { *total = min(*total+min(max(0, to-from), most), most) }
	u.CPUSeconds += max(0, status.CPU-last.CPU).Seconds()
	grow(&u.DiskReadBytes, last.DiskRead, status.DiskRead)
	grow(&u.DiskWrittenBytes, last.DiskWritten, status.DiskWritten)
	u.PeakMemoryBytes, u.DiskUsedBytes = max(u.PeakMemoryBytes, status.PeakMemory), max(0, status.DiskUsed)
	o.seen.Ports, o.last = status.Ports, &status
}

// seen returns what has been observed up to now. It needs the session's lock.
func (s *Session) seen() record.Seen {
	o := s.outside
	if o == nil {
		return *cmp.Or(s.unwritten, &s.record.Seen)
	}
	seen, traffic := o.seen, o.door.Traffic()
	seen.Refusals = s.witness.refused(seen.Refusals)
	seen.Usage.AwakeSeconds += time.Since(o.since).Seconds()
	seen.Usage.NetworkSentBytes, seen.Usage.NetworkReceivedBytes = traffic.Sent, traffic.Received
	seen.Usage.PackageBytes, seen.Usage.StoredBytes = o.counter.Used(), s.record.Seen.Usage.StoredBytes
	return seen
}

// Usage returns what the session has used, without waking it.
func (s *Session) Usage(ctx context.Context) protocol.Usage {
	s.mu.Lock()
	c := s.conn
	s.mu.Unlock()
	if c != nil {
		_ = s.poll(ctx, c) // or the last report stands
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen().Usage
}
