package egress

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func (f *fixture) lookUp(name string) error {
	_, _, err := f.Resolve(f.t.Context(), name)
	return err
}

func TestLookupsRevealOnlyPublicAddresses(t *testing.T) {
	f := newFixture(t, Config{
		AllowInternal: []string{"10.0.0.0/8"}, Hosts: map[string][]string{"db.test": {"10.1.2.3"}},
	}, Options{Rules: Rules{Allow: []string{"*.test"}}})
	f.answer("mixed.test", "10.0.0.1", "2606:2800::2", "::ffff:"+public)
	f.answer("six.test", "2606:2800::2")
	f.answer("host.test", "93.184.216.1", "169.254.169.254")
	for name, want := range map[string]string{
		"a.test": "[" + public + "] false", "mixed.test": "[" + public + "] false",
		"six.test": "[] false", "slow.test": "[] false", "db.test": "[] true", "host.test": "[] true",
	} {
		addresses, internal, err := f.Resolve(t.Context(), name)
		if got := fmt.Sprint(addresses, internal); got != want || err != nil {
			t.Errorf("%s: got %s and %v, want %s", name, got, err, want)
		}
	}
	err := f.lookUp("nowhere.test")
	if event := <-f.events; !errors.Is(err, protocol.ErrUnavailable) || event.Result != protocol.ResultFailed {
		t.Errorf("a name that does not exist: %v, recorded %+v", err, event)
	}
	if f.dialed != nil {
		t.Errorf("dialed %q", f.dialed)
	}
}

func TestNamesAreLeftToTheProxy(t *testing.T) {
	f := newFixture(t, Config{Proxy: "http://127.0.0.1:3128"}, Options{Rules: Rules{Allow: []string{"*"}}})
	if err := f.lookUp("nowhere.test"); err != nil || f.looked != nil {
		t.Errorf("%v, looked up %q", err, f.looked)
	}
}

func TestALookupTakesNothingFromAnAllowedAddress(t *testing.T) {
	f := allowing(t, "a.test:80", "a.test:443", public+":22", public+":80")
	for port, want := range map[int]string{22: public, 80: "a.test", 443: "a.test", 25: "a.test"} {
		if got := f.Choose("a.test", netip.MustParseAddr(public), port); got != want {
			t.Errorf("port %d leads to %s, want %s", port, got, want)
		}
	}
	// Another name may be asked for only where the address itself is allowed.
	for port, allowed := range map[int]bool{80: true, 443: false} {
		const request = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
		listener := f.listen(fmt.Sprint(public, ":", port))
		guest, wait := f.connect("a.test", port)
		_, _ = io.WriteString(guest, request)
		_ = guest.CloseWrite()
		server := f.accept(listener)
		got, _ := io.ReadAll(server)
		server.Close()
		if err := wait(); (string(got) == request) != allowed || (err == nil) != allowed {
			t.Errorf("port %d: the server got %q, and the guest %v", port, got, err)
		}
	}
}
