//go:build linux

package session

import (
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/hostdisk"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// overrun is how long a guest that is to wait for room may write on, while Run is busy with something else.
const overrun = time.Second

func (a *awake) diskUse() hostdisk.Use {
	room := a.machine.Room()
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	return hostdisk.Use{Files: room.Files, Copies: room.Copies, Stored: a.s.record.Seen.Usage.StoredBytes}
}

// diskChanged has Run stop the guest, which keeps its connections. Failing that, it freezes the guest itself.
func (a *awake) diskChanged(m *hostdisk.Machine) {
	stream.Signal(a.s.news)
	if m.Wait() == nil {
		return
	}
	time.AfterFunc(overrun, func() {
		if m.Wait() != nil {
			a.fence.freezeUnasked()
		}
	})
}

// followDisk notes whether the guest must stand still for want of room on the host's disk, and reports that.
func (a *awake) followDisk() (waits bool) {
	why := a.disk.Wait()
	switch {
	case why != nil && a.diskWait == nil:
		a.s.log.Warn("the guest waits for room on the host's disk", "why", protocol.AsProblem(why).Detail)
		a.s.mu.Change(func() { a.diskWait = why })
	case why == nil && a.diskWait != nil:
		a.s.log.Info("the guest goes on, since the host's disk has room")
		a.s.mu.Change(func() { a.diskWait = nil })
	}
	return why != nil
}

// awaitRoom keeps the guest frozen.
func (a *awake) awaitRoom() error {
	if a.conn != nil && a.conn.Ended() {
		a.disconnect()
	}
	return a.standStill(overrun)
}
