//go:build linux

package system

import "testing"

func TestOnlyBerthsOwnLinesChange(t *testing.T) {
	const own = "127.0.1.1\tberth-forked\n"
	for before, want := range map[string]string{
		"":                                 "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n" + own,
		"127.0.0.1 localhost\n10.0.0.1 db": "127.0.0.1 localhost\n10.0.0.1 db\n" + own,
		"127.0.0.1 localhost\n127.0.1.1\tberth-parent\n10.0.0.1 db": "127.0.0.1 localhost\n" + own + "10.0.0.1 db",
		"127.0.1.1\tberth-parent\n127.0.1.1\tapp.test\n":            own + "127.0.1.1\tapp.test\n",
	} {
		if got := withOwnHostsLine(before, "berth-forked"); got != want {
			t.Errorf("the hosts %q became %q, want %q", before, got, want)
		}
	}
	const server, others = "nameserver 127.0.0.53\n", "nameserver ::1\nnameserver ::2\nnameserver ::3\n"
	for before, want := range map[string]string{
		"":                         server,
		"search corp\n" + server:   "search corp\n" + server,
		"# " + server + "search a": "# " + server + "search a\n" + server,
		"nameserver 127.0.0.1\n":   "nameserver 127.0.0.1\n" + server,
		others:                     server + others,
	} {
		if got := withNameServer(before, LoopbackNameServer); got != want {
			t.Errorf("the resolver's %q became %q, want %q", before, got, want)
		}
	}
}
