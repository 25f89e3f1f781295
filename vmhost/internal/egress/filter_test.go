package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestServerSpeaksFirstAndEitherSideHalfCloses(t *testing.T) {
	for _, guestFirst := range []bool{true, false} {
		f := newFixture(t, Config{}, Options{Rules: Rules{Allow: []string{"a.test"}}, Sent: 100, Received: 200})
		listener := f.listen(public + ":25")
		guest, wait := f.connect("a.test", 25)
		server := f.accept(listener)
		send(t, server, "220 hi\r\n")
		expect(t, guest, "220 hi\r\n")
		send(t, guest, "ping") // and no end of line
		expect(t, server, "ping")
		if traffic := f.Traffic(); traffic.Open != 1 || traffic.Last.IsZero() {
			t.Errorf("while open: %+v", traffic)
		}
		first, second, sent, received := guest, server, int64(4), int64(11)
		if !guestFirst {
			first, second, sent, received = server, guest, 7, 8
		}
		_ = first.CloseWrite()
		expectEnd(t, second)
		send(t, second, "bye")
		second.Close()
		expect(t, first, "bye")
		expectEnd(t, first)
		if err := wait(); err != nil {
			t.Error(err)
		}
		want := protocol.AuditEvent{
			Kind: protocol.AuditConnection, Name: "a.test", Address: public, Port: 25, Result: protocol.ResultAllowed,
			BytesSent: sent, BytesReceived: received,
		}
		if event := <-f.events; !reflect.DeepEqual(event, want) || len(f.events) > 0 {
			t.Errorf("recorded %+v, want only %+v", event, want)
		}
		if traffic := f.Traffic(); traffic.Open != 0 || traffic.Sent != 100+sent || traffic.Received != 200+received {
			t.Errorf("at the end: %+v", traffic)
		}
	}
}

func TestWrongNameNeverReachesTheServer(t *testing.T) {
	f := newFixture(t, Config{}, Options{Rules: Rules{Allow: []string{"*"}}, Registry: registries{}})
	listener := f.listen(public + ":443")
	for _, c := range []struct{ host, sends string }{
		{"a.test", clientHello("b.test")}, {"a.test", get("b.test")}, {public, clientHello("open.test")},
	} {
		guest, wait := f.connect(c.host, 443)
		send(t, guest, c.sends)
		expectEnd(t, f.accept(listener))
		err := wait()
		event := <-f.events
		if !errors.Is(err, protocol.ErrNetworkDenied) || event.Result != protocol.ResultRefused ||
			event.BytesSent != 0 {
			t.Errorf("%v, recorded %+v", err, event)
		}
	}
	guest, _ := f.connect(public, 443)
	send(t, guest, get("b.test"))
	expect(t, f.accept(listener), get("b.test"))
}

func TestUpdateEndsWhatIsNoLongerAllowed(t *testing.T) {
	f := allowing(t, "*.test")
	listener := f.listen(public + ":443")
	kept, waitKept := f.connect("a.test", 443)
	server := f.accept(listener)
	_, wait := f.connect("b.test", 443)
	other := f.accept(listener)

	f.Update(Rules{Allow: []string{"a.test"}})
	if err := wait(); !errors.Is(err, protocol.ErrNetworkDenied) {
		t.Errorf("no longer allowed: %v", err)
	}
	expectEnd(t, other)
	send(t, kept, "still")
	expect(t, server, "still")

	f.Update(Rules{Credentials: []Credential{{Host: "a.test", Value: "token"}}})
	if err := waitKept(); !errors.Is(err, errRerouted) {
		t.Errorf("now brokered: %v", err)
	}
}

func TestTotalBytesAreCapped(t *testing.T) {
	f := newFixture(t, Config{}, Options{Rules: Rules{Allow: []string{"*"}, Bytes: 1000}, Sent: 300, Received: 200})
	listener := f.listen(public + ":7")
	guest, wait := f.connect("a.test", 7)
	server := f.accept(listener)
	send(t, server, strings.Repeat("<", 100))
	expect(t, guest, strings.Repeat("<", 100))
	send(t, guest, strings.Repeat(">", 401))
	expect(t, server, strings.Repeat(">", 400))
	expectEnd(t, server)
	if err := wait(); !errors.Is(err, protocol.ErrLimitExceeded) {
		t.Errorf("past the cap: %v", err)
	}
	if dialed, err := f.try("a.test", 7); !errors.Is(err, protocol.ErrLimitExceeded) || dialed != "" {
		t.Errorf("afterwards: %v, dialed %q", err, dialed)
	}
}

func TestRateIsSharedByConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{}, Options{Rules: Rules{Allow: []string{"*"}, BytesPerSecond: 1000}})
		f.dialer.dial = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			return near, nil
		}
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		for range 2 {
			guest, conn := net.Pipe()
			running.Go(func() { _, _ = guest.Write(make([]byte, 1<<20)) })
			running.Go(func() {
				defer conn.Close()
				_ = f.Serve(t.Context(), "a.test", 7, conn) // ends with the test
			})
		}
		time.Sleep(10 * time.Second)
		if sent := f.Traffic().Sent; sent < 9500 || sent > 10500 {
			t.Errorf("sent %d bytes in 10 s", sent)
		}
	})
}

func TestRefusalsAreMaskedAndAllRecorded(t *testing.T) {
	f := newFixture(t, Config{}, Options{Mask: strings.NewReplacer("token", "*****").Replace})
	f.RecordRefusal("a.test", 80, protocol.ErrLimitExceeded.Errorf("too many"))
	want := protocol.AuditEvent{
		Kind: protocol.AuditConnection, Name: "a.test", Port: 80, Result: protocol.ResultRefused, Detail: "too many",
	}
	if event := <-f.events; !reflect.DeepEqual(event, want) {
		t.Errorf("recorded %+v, want %+v", event, want)
	}
	_, wait := f.connect("token", 80)
	for _, err := range []error{wait(), f.lookUp("token")} {
		if !errors.Is(err, protocol.ErrNetworkDenied) || strings.Contains(err.Error(), "token") {
			t.Errorf("the guest is told %v", err)
		}
	}
}
