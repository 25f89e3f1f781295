package userns

import (
	"strings"
	"testing"
	"testing/fstest"
)

const (
	maxNamespaces = "proc/sys/user/max_user_namespaces"
	debianSwitch  = "proc/sys/kernel/unprivileged_userns_clone"
	ubuntuSwitch  = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	ptraceScope   = "proc/sys/kernel/yama/ptrace_scope"
	ownProfile    = "proc/self/attr/apparmor/current"
	ownStatus     = "proc/self/status"

	root          = "CapEff:\t000001ffffffffff\nSeccomp:\t0\nSeccomp_filters:\t0"
	containerRoot = "CapEff:\t00000000a80425fb\nSeccomp:\t2\nSeccomp_filters:\t1"
)

type files map[string]string

// system is one that restricts nothing, as an ordinary user sees it, but for the changes.
func system(changes files) fstest.MapFS {
	host := fstest.MapFS{
		maxNamespaces: {Data: []byte("63000\n")},
		ownStatus:     {Data: []byte("CapEff:\t0000000000000000\nSeccomp:\t0\nSeccomp_filters:\t0\n")},
	}
	for name, content := range changes {
		host[name] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	return host
}

func TestDiagnosis(t *testing.T) {
	const profile = `echo 'abi <abi/4.0>, profile opt.my_tools.berth "/opt/my tools/berth" flags=(unconfined) ` +
		`{ userns, }' | sudo tee /etc/apparmor.d/opt.my_tools.berth && ` +
		`sudo apparmor_parser -r /etc/apparmor.d/opt.my_tools.berth`
	for _, test := range []struct {
		name    string
		changes files
		want    string // empty for no restriction
	}{
		{"nothing", nil, ""},
		{"every switch open", files{debianSwitch: "1", ubuntuSwitch: "0", ptraceScope: "2"}, ""},
		{"none allowed", files{maxNamespaces: "0"}, "sysctl -w user.max_user_namespaces=15000"},
		{"none allowed to root", files{maxNamespaces: "0", ownStatus: root}, "user.max_user_namespaces is 0"},
		{"Debian", files{debianSwitch: "0"}, "sysctl -w kernel.unprivileged_userns_clone=1"},
		{"Debian's root", files{debianSwitch: "0", ownStatus: root}, ""},
		{"Ubuntu", files{ubuntuSwitch: "1", ownProfile: "unconfined"}, profile},
		{"Ubuntu's root", files{ubuntuSwitch: "1", ownProfile: "unconfined", ownStatus: root}, ""},
		{"Ubuntu after set-up", files{ubuntuSwitch: "1", ownProfile: "opt.berth (unconfined)"}, ""},
		{"a container", files{ownStatus: containerRoot}, "seccomp"},
		{"a container on Debian", files{debianSwitch: "0", ownStatus: containerRoot}, "unprivileged_userns_clone"},
		{
			"a container on Ubuntu",
			files{ubuntuSwitch: "1", ownProfile: "docker-default (enforce)", ownStatus: containerRoot},
			"profile docker-default may",
		},
		{"no ptrace", files{ptraceScope: "3", ownStatus: root}, "ptrace_scope is 3"},
	} {
		t.Run(test.name, func(t *testing.T) {
			got := DiagnoseGVisor(system(test.changes), "/opt/my tools/berth")
			if (got == nil) != (test.want == "") {
				t.Fatalf("got %v, want %q", got, test.want)
			}
			if got != nil && !strings.Contains(got.Error(), test.want) {
				t.Errorf("got %q, want %q in it", got, test.want)
			}
		})
	}
}

func TestOnlyGVisorNeedsPtrace(t *testing.T) {
	if got := Diagnose(system(files{ptraceScope: "3"}), "/usr/bin/mmdebstrap"); got != nil {
		t.Errorf("got %q", got)
	}
}
