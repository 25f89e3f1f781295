package egress

import (
	"bufio"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func (f *fixture) answer(name string, addresses ...string) {
	f.answers[name+"."] = nil
	for _, address := range addresses {
		f.answers[name+"."] = append(f.answers[name+"."], netip.MustParseAddr(address))
	}
}

// try returns what Serve does, and what it dialed.
func (f *fixture) try(host string, port int) (dialed string, err error) {
	f.dialed = nil
	_, wait := f.connect(host, port)
	err = wait()
	return strings.Join(f.dialed, " "), err
}

func TestInternalAddressesStayClosed(t *testing.T) {
	for _, config := range []Config{{}, {Proxy: "http://127.0.0.1:3128"}} {
		f := newFixture(t, config, Options{Rules: Rules{Allow: []string{"*"}}})
		for _, address := range strings.Fields(`
			0.0.0.0 0.1.2.3 127.0.0.1 127.255.0.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
			100.64.0.1 100.100.100.200
			169.254.169.254 168.63.129.16 192.0.0.192 198.18.0.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
			:: ::1 fe80::1 fe80::1%lo fec0::1 fc00::1 fd00:ec2::254 ff02::1 100::1 2001:db8::1
			::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::127.0.0.1 ::ffff:0:10.0.0.1
			64:ff9b::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1
			2002:7f00:1::1 2001:0:4136:e378:8000:63bf:80ff:fffe
			93.184.216.1 ::ffff:93.184.216.1 64:ff9b::93.184.216.1 2606:2800::1 2606:2800::1%eth0`) {
			f.answer("a.test", address)
			for _, host := range []string{address, "a.test"} {
				dialed, err := f.try(host, 80)
				event := <-f.events
				if !errors.Is(err, protocol.ErrNetworkDenied) || dialed != "" ||
					event.Result != protocol.ResultRefused {
					t.Errorf("%s as %s: %v, dialed %q, recorded %+v", address, host, err, dialed, event)
				}
			}
		}
		f.looked = nil
		for _, host := range []string{
			"2130706433", "0x7f000001", "0177.0.0.1", "127.1", "0x7f.0.0.1", "127.0.0.1.", "[::1]", "１２７.0.0.1", "",
		} {
			dialed, err := f.try(host, 80)
			if !errors.Is(err, protocol.ErrNetworkDenied) || dialed != "" || f.looked != nil ||
				f.lookUp(host) == nil {
				t.Errorf("%q: %v, dialed %q, looked up %q", host, err, dialed, f.looked)
			}
		}
	}
}

func TestOnlyCheckedAddressesAreDialed(t *testing.T) {
	f := newFixture(t, Config{
		AllowInternal: []string{"10.1.0.0/16", "127.0.0.1:5432"},
		Hosts:         map[string][]string{"DB.test": {"127.0.0.1"}},
	}, Options{Rules: Rules{Allow: []string{"*"}}})
	f.answer("a.test", "10.0.0.1", "::ffff:"+public, "10.1.2.3", "64:ff9b::"+public)
	for to, want := range map[string]string{
		"a.test:80":    public + ":80 10.1.2.3:80 [64:ff9b::5db8:d822]:80",
		"db.test:5432": "127.0.0.1:5432", "db.test:22": "", "[::ffff:10.1.0.1]:22": "10.1.0.1:22",
		"172.32.0.1:22": "172.32.0.1:22", "[2606:2800::2]:22": "[2606:2800::2]:22", "nowhere.test:80": "",
	} {
		to, _ := parseAuthority(to)
		if dialed, err := f.try(to.host(), to.port); dialed != want || err == nil {
			t.Errorf("%s: dialed %q, %v; want %q", to, dialed, err, want)
		}
	}
	slices.Sort(f.looked)
	if !slices.Equal(f.looked, []string{"a.test.", "nowhere.test."}) {
		t.Errorf("looked up %q", f.looked)
	}
}

func TestRefusedNameIsNeverLookedUp(t *testing.T) {
	f := allowing(t, "a.test:443")
	if err := f.lookUp("A.test."); err != nil || !slices.Equal(f.looked, []string{"a.test."}) {
		t.Errorf("%v, looked up %q", err, f.looked)
	}
	f.looked = nil
	err := f.lookUp("b.test.")
	event := <-f.events
	if !errors.Is(err, protocol.ErrNetworkDenied) || event.Kind != protocol.AuditLookup || event.Name != "b.test" ||
		event.Result != protocol.ResultRefused {
		t.Errorf("%v, recorded %+v", err, event)
	}
	for _, host := range []string{"a.test", "b.test", public} {
		dialed, err := f.try(host, 80)
		if !errors.Is(err, protocol.ErrNetworkDenied) || dialed != "" || f.looked != nil {
			t.Errorf("%s: %v, dialed %q, looked up %q", host, err, dialed, f.looked)
		}
	}
}

func TestUpstreamProxy(t *testing.T) {
	f := newFixture(t, Config{
		Proxy: "http://me:p%40ss@127.0.0.1:3128", NoProxy: []string{".inside.test", "10.1.0.0/16"},
		AllowInternal: []string{"10.0.0.0/8"}, Hosts: map[string][]string{"fixed.test": {"10.2.0.1"}},
	}, Options{Rules: Rules{Allow: []string{"*"}}})
	listener := f.listen("127.0.0.1:3128")
	for host, want := range map[string]string{
		"a.test": "a.test:22", "unresolved.test": "unresolved.test:22", "fixed.test": "10.2.0.1:22",
	} {
		guest, wait := f.connect(host, 22)
		proxy := f.accept(listener)
		request := must(http.ReadRequest(bufio.NewReader(proxy)))
		if request.Method != http.MethodConnect || request.RequestURI != want ||
			request.Header.Get("Proxy-Authorization") != "Basic bWU6cEBzcw==" {
			t.Errorf("the proxy was asked %+v", request)
		}
		send(t, proxy, "HTTP/1.1 200 OK\r\n\r\nSSH-2.0\r\n")
		expect(t, guest, "SSH-2.0\r\n")
		guest.Close()
		expectEnd(t, proxy)
		proxy.Close()
		if err := wait(); err != nil {
			t.Error(err)
		}
	}

	_, wait := f.connect("a.test", 22)
	send(t, f.accept(listener), "HTTP/1.1 407 Who?\r\n\r\n")
	if err := wait(); err == nil || !strings.Contains(err.Error(), "proxy answered 407") {
		t.Errorf("refused by the proxy: %v", err)
	}

	f.answer("a.inside.test", "10.2.0.2")
	f.answer("b.test", "10.1.0.1")
	f.answer("mixed.test", public, "127.0.0.1")
	for host, want := range map[string]string{
		"a.inside.test": "10.2.0.2:22", "b.test": "10.1.0.1:22", "mixed.test": "", "localhost": "",
		"metadata.google.internal": "",
	} {
		if dialed, err := f.try(host, 22); dialed != want || err == nil {
			t.Errorf("%s: dialed %q, %v; want %q", host, dialed, err, want)
		}
	}
}
