package guest

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
)

// pour sends several windows through a stream, in writes of all sizes, and closes it.
func pour(t *testing.T, from io.WriteCloser, to io.Reader) {
	t.Helper()
	sent := make([]byte, 3*streamWindow)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		defer from.Close()
		for rest, size := sent, 1; len(rest) > 0; size = size * 3 % (3*maxFrame + 1) {
			n, err := from.Write(rest[:min(size, len(rest))])
			rest = rest[n:]
			if err != nil {
				return
			}
		}
	})
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes of %d, or other ones: %v", len(got), len(sent), err)
	}
}

// muxPair returns the host's end of a link, and the agent's.
func muxPair(t *testing.T) (host, agent *mux) {
	here, there := net.Pipe()
	host, agent = newMux(here, firstHostStream, nil), newMux(there, firstAgentStream, nil)
	t.Cleanup(host.close)
	t.Cleanup(agent.close)
	return host, agent
}

func streamPair(t *testing.T, host, agent *mux) (opened, accepted *muxStream) {
	opened, err := host.open()
	must(t, err)
	return opened, <-agent.arrivals
}

func TestPeerThatTakesOneOfOurIDsEndsTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, agent := muxPair(t)
		ours, _ := streamPair(t, host, agent)
		must(t, agent.write(frameOpen, ours.id+2, nil))
		if _, err := ours.Read(make([]byte, 1)); !errors.Is(err, ErrGarbled) {
			t.Errorf("a read ended with %v", err)
		}
	})
}

func TestCountsOfAStreamWrapAround(t *testing.T) {
	host, agent := muxPair(t)
	from, to := streamPair(t, host, agent)
	const late = math.MaxUint32 - streamWindow
	from.written, from.peerRead, to.read, to.updateAt = late, late, late, late
	pour(t, from, to)
}

func TestUnreadStreamHoldsUpOnlyItsWriterUntilThatIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, agent := muxPair(t)
		stuck, _ := streamPair(t, host, agent)
		go func() {
			n, err := stuck.Write(make([]byte, 2*firstWindow))
			if n != firstWindow || !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("wrote %d bytes: %v", n, err)
			}
		}()
		synctest.Wait()
		from, to := streamPair(t, host, agent)
		pour(t, from, to)
		must(t, stuck.Close())
	})
}

func TestPeerThatIgnoresItsWindowIsNoLongerRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, agent := muxPair(t)
		to, from := streamPair(t, host, agent)
		go func() {
			for range 2 * muxBuffer / 100 {
				_ = agent.write(frameData, from.id, make([]byte, 100))
			}
		}()
		synctest.Wait()
		if held := len(to.chunks) * maxFrame; host.buffered < muxBuffer || held > muxBuffer+maxFrame {
			t.Errorf("%d bytes are held in %d", host.buffered, held)
		}
		must(t, to.Close())
		synctest.Wait()
		from, to = streamPair(t, agent, host)
		pour(t, from, to)
	})
}
