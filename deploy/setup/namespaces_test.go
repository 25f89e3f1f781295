//go:build linux && amd64

package setup_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// restricted is a system with one setting of the kernel, and with an apparmor_parser that only notes what it loads.
func restricted(t *testing.T, setting, value string) *system {
	t.Helper()
	s := newSystem(t, "(none)")
	script, err := os.ReadFile("../namespaces.sh")
	must(t, err)
	inside := strings.NewReplacer("=/proc/sys", "=sys", "=/etc/apparmor.d", "=profiles").Replace(string(script))
	must(t, os.CopyFS(s.dir, fstest.MapFS{
		"namespaces.sh":  {Data: []byte(inside)},
		"sys/" + setting: {Data: []byte(value + "\n")},
		"profiles":       {Mode: os.ModeDir},
	}))
	s.program(t, "apparmor_parser", "tee -a loaded >/dev/null")
	return s
}

func (s *system) allow(t *testing.T, program string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "namespaces.sh", program)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + filepath.Join(s.dir, "path")}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("got %v, after:\n%s", err, output)
	}
	return string(output)
}

func (s *system) wantNoProfile(t *testing.T) {
	t.Helper()
	if made, _ := filepath.Glob(filepath.Join(s.dir, "profiles/*")); made != nil || s.read("loaded") != "" {
		t.Errorf("it made %q and loaded %q", made, s.read("loaded"))
	}
}

const appArmorSwitch = "kernel/apparmor_restrict_unprivileged_userns"

func TestAppArmorGetsOneProfileForTheProgram(t *testing.T) {
	const want = `abi <abi/4.0>, profile opt.my_tools.berth "/opt/my tools/berth" flags=(unconfined) { userns, }` + "\n"
	s := restricted(t, appArmorSwitch, "1")
	if output := s.allow(t, "/opt/my tools/berth"); !strings.Contains(output, "installing profiles/opt.my_tools") {
		t.Errorf("it said %q", output)
	}
	if output := s.allow(t, "/opt/my tools/berth"); output != "" {
		t.Errorf("a second run said %q", output)
	}
	if kept := s.read("profiles/opt.my_tools.berth"); kept != want || s.read("loaded") != want {
		t.Errorf("it kept %q and loaded %q", kept, s.read("loaded"))
	}
}

func TestProfileThatDoesNotLoadIsNotKept(t *testing.T) {
	s := restricted(t, appArmorSwitch, "1")
	s.program(t, "apparmor_parser", "exit 1")
	if output := s.allow(t, "/opt/berth"); !strings.Contains(output, "gVisor may not start") {
		t.Errorf("it said %q", output)
	}
	s.wantNoProfile(t)
}

func TestPathThatWouldBeAPatternGetsNoProfile(t *testing.T) {
	s := restricted(t, appArmorSwitch, "1")
	if output := s.allow(t, "/opt/**/berth"); !strings.Contains(output, "/opt/**/berth has characters") {
		t.Errorf("it said %q", output)
	}
	s.wantNoProfile(t)
}

func TestSystemThatDoesNotRestrictIsLeftAlone(t *testing.T) {
	s := restricted(t, appArmorSwitch, "0")
	if output := s.allow(t, "/opt/berth"); output != "" {
		t.Errorf("it said %q", output)
	}
	s.wantNoProfile(t)
}

func TestSwitchForTheWholeSystemIsOnlyNamed(t *testing.T) {
	const setting = "user/max_user_namespaces"
	s := restricted(t, setting, "0")
	output := s.allow(t, "/opt/berth")
	if !strings.Contains(output, "sudo sysctl -w user.max_user_namespaces=") || s.read("sys/"+setting) != "0\n" {
		t.Errorf("it said %q, and left the setting at %q", output, s.read("sys/"+setting))
	}
}
