package network

import (
	"io"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn/conntest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
)

// newPorts has an echo server on port 7, and nothing on any other.
func newPorts(t *testing.T) (*Ports, *conntest.Session) {
	s := conntest.New(t, func(request guest.Request, stream *guest.Stream) {
		if request.Port != 7 {
			_ = stream.SendJSON(guest.KindJSON, guest.Reply{Code: protocol.ErrPortClosed})
			return
		}
		_ = stream.SendJSON(guest.KindJSON, guest.Reply{})
		conn := guest.NewConn(stream)
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
	})
	return NewPorts(s, s.Audit, time.Minute), s
}

func TestAConnectionCountsAsUseAndIsRecorded(t *testing.T) {
	p, s := newPorts(t)
	conn, err := p.Dial(t.Context(), 7, cluster.PortPlain)
	if err != nil {
		t.Fatal(err)
	}
	if !p.Busy() || !p.LastTraffic().IsZero() {
		t.Errorf("before any byte it is busy: %t, and was last used at %s", p.Busy(), p.LastTraffic())
	}
	_, _ = io.WriteString(conn, "hello")
	echo := make([]byte, 5)
	if _, err := io.ReadFull(conn, echo); string(echo) != "hello" || p.LastTraffic().IsZero() {
		t.Errorf("got %q, %v, and it was last used at %s", echo, err, p.LastTraffic())
	}
	_ = conn.Close()
	_ = conn.Close()
	events := s.Events()
	if p.Busy() || len(events) != 2 || events[1].BytesSent != 5 || events[1].BytesReceived != 5 {
		t.Errorf("after the close it is busy: %t, and has recorded %+v", p.Busy(), events)
	}
}

func TestOnlyBrokeredSecretsThatStillHoldAreCredentials(t *testing.T) {
	set := secrets.Set{Secrets: secrets.Named{
		"GIVEN":   {Given: protocol.Secret{Value: "given"}},
		"API":     {Given: protocol.Secret{Value: "brokered", Host: "api.test"}},
		"EXPIRED": {Given: protocol.Secret{Value: "expired", Host: "old.test"}, ExpiresAt: time.Unix(1, 0)},
	}}
	var r record.Record
	r.Limits.NetworkMiB = 2
	rules := Rules(r, set, nil)
	if len(rules.Credentials) != 1 || rules.Credentials[0].Value != "brokered" || rules.Bytes != 2<<20 {
		t.Errorf("the rules are %+v", rules)
	}
}
