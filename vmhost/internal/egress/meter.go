package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/time/rate"

	"github.com/berth-sh/berth/protocol"
)

// meter counts a session's bytes, and holds them to its total and its rate.
type meter struct {
	limiter atomic.Pointer[rate.Limiter] // or nil; replaced, so that its burst never changes under a waiter

	mu             sync.Mutex
	sent, received int64
	last           time.Time
	most           int64 // or zero
}

func (m *meter) limit(most, perSecond int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.most = most
	if perSecond <= 0 {
		m.limiter.Store(nil)
	} else if old := m.limiter.Load(); old == nil || old.Limit() != rate.Limit(perSecond) {
		m.limiter.Store(rate.NewLimiter(rate.Limit(perSecond), int(max(1, perSecond/4))))
	}
}

// spent returns a problem if no more bytes may pass.
func (m *meter) spent() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.most > 0 && m.sent+m.received >= m.most {
		return m.exceeded()
	}
	return nil
}

func (m *meter) exceeded() error {
	const format = "this session has used all %s of its limits.network_mib; that can be raised"
	return protocol.ErrLimitExceeded.Errorf(format, humanize.IBytes(uint64(m.most)))
}

// take counts as many of n bytes as the total has room for, with a problem if that is not all.
func (m *meter) take(n int, outward, free bool) (taken int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last = time.Now()
	if free {
		return n, nil
	}
	if room := max(0, m.most-m.sent-m.received); m.most > 0 && int64(n) > room {
		n, err = int(room), m.exceeded()
	}
	if outward {
		m.sent += int64(n)
	} else {
		m.received += int64(n)
	}
	return n, err
}

// metered is one end of a connection, whose bytes count towards the session's.
type metered struct {
	net.Conn
	ctx context.Context
	of  *connection
	// toServer says that writes leave the session. Otherwise reads do.
	toServer bool
	// These tell which side of a copy failed.
	readFailed, writeFailed atomic.Bool
}

func (m *metered) Read(p []byte) (int, error) {
	size, limiter := m.step(len(p))
	n, err := m.Conn.Read(p[:size])
	m.readFailed.Store(err != nil && !errors.Is(err, io.EOF))
	if n == 0 {
		return 0, err
	}
	n, refused := m.pass(n, limiter, !m.toServer)
	if refused != nil {
		m.of.end(refused)
		return n, refused
	}
	return n, err
}

func (m *metered) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		size, limiter := m.step(len(p) - written)
		n, refused := m.pass(size, limiter, m.toServer)
		if n > 0 {
			n, err = m.Conn.Write(p[written : written+n])
			written += n
		}
		if refused != nil {
			m.of.end(refused)
			err = refused
		}
	}
	if err != nil {
		m.writeFailed.Store(true)
	}
	return written, err
}

// step returns how many of n bytes to move at once, so that a slow rate is a steady one.
func (m *metered) step(n int) (int, *rate.Limiter) {
	limiter := m.of.filter.meter.limiter.Load()
	if limiter == nil || m.of.route == toRegistry {
		return n, nil
	}
	return min(n, limiter.Burst()), limiter
}

// pass waits until n bytes may move, and returns how many may.
func (m *metered) pass(n int, limiter *rate.Limiter, outward bool) (int, error) {
	if limiter != nil {
		if err := limiter.WaitN(m.ctx, n); err != nil {
			return 0, err
		}
	}
	n, err := m.of.filter.meter.take(n, outward, m.of.route == toRegistry)
	if outward {
		m.of.sent.Add(int64(n))
	} else {
		m.of.received.Add(int64(n))
	}
	return n, err
}
