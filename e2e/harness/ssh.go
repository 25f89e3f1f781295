package harness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

// SSH is a user's computer, whose OpenSSH has been set up with berth ssh-config.
type SSH struct {
	Host string // ID.berth
	Dir  string // where its programs run

	programs string // has an ssh, an scp and an sftp that read those settings
	env      []string
}

// SSH returns a computer that reaches the session with the site's admin token.
func (b Box) SSH(t testing.TB) SSH {
	t.Helper()
	s := SSH{Host: b.ID + ".berth", Dir: t.TempDir(), programs: t.TempDir()}
	config := filepath.Join(s.programs, "config")
	Must(t, os.WriteFile(config, []byte(b.CLI(t, "ssh-config")+"\n"), 0o600))
	for _, name := range []string{"ssh", "scp", "sftp"} {
		script := fmt.Sprintf("#!/bin/sh\nexec '%s' -F '%s' \"$@\"\n", servers.Require(t, name), config)
		// A file that this process had open for writing could not be run while another test forks.
		write := exec.Command("sh", "-c", `cat > "$0" && chmod +x "$0"`, filepath.Join(s.programs, name))
		write.Stdin = strings.NewReader(script)
		Must(t, write.Run())
	}
	s.env = append(Berth(t, "BERTH_URL="+b.URL, "BERTH_TOKEN="+b.Admin).Env,
		"PATH="+s.programs+":"+os.Getenv("PATH"), "HOME="+s.programs, "XDG_CONFIG_HOME="+s.programs)
	return s
}

// Command returns a script for sh, in which $HOST is the session, and rsync and git find this ssh.
// It is killed if it outlasts the test's patience.
func (s SSH) Command(t testing.TB, script string) *exec.Cmd {
	cmd := exec.CommandContext(Bounded(t), "sh", "-ec", script)
	cmd.Dir = s.Dir
	cmd.Env = append([]string{"HOST=" + s.Host}, s.env...)
	cmd.WaitDelay = Patience
	return cmd
}

// Script is a running [SSH.Command].
type Script struct {
	Cmd            *exec.Cmd
	Stdin          io.WriteCloser
	Stdout, Stderr Transcript
}

// Start begins a script such as `rsync -a -e ssh $HOST:out/ out/`.
func (s SSH) Start(t testing.TB, script string) *Script {
	t.Helper()
	running := &Script{Cmd: s.Command(t, script)}
	running.Cmd.Stdout, running.Cmd.Stderr = &running.Stdout, &running.Stderr
	var err error
	running.Stdin, err = running.Cmd.StdinPipe()
	Must(t, err)
	Must(t, running.Cmd.Start())
	t.Cleanup(func() {
		_ = running.Cmd.Process.Kill() // it has usually ended
		_ = running.Cmd.Wait()
		if t.Failed() {
			t.Logf("%s\nprinted %.2000q and %.2000q", script, &running.Stdout, &running.Stderr)
		}
	})
	return running
}

// Want runs a script with no input, which must succeed and print the text.
func (s SSH) Want(t testing.TB, script, text string) *Script {
	t.Helper()
	running := s.Start(t, script)
	running.WantExit(t, 0)
	if got := strings.TrimSpace(running.Stdout.String()); got != text {
		t.Fatalf("%s\nprinted %q, want %q", script, got, text)
	}
	return running
}

// Type sends any input, and waits until the output has the text.
func (s *Script) Type(t testing.TB, input, text string) {
	t.Helper()
	if input != "" {
		Must(t, Failure(io.WriteString(s.Stdin, input)))
	}
	Eventually(t, "the script prints "+text, func() bool { return strings.Contains(s.Stdout.String(), text) })
}

// WantExit ends the script's input, and waits for its exit code.
func (s *Script) WantExit(t testing.TB, code int) {
	t.Helper()
	_ = s.Stdin.Close() // it may be closed already
	err := s.Cmd.Wait()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran || s.Cmd.ProcessState.ExitCode() != code {
		t.Fatalf("the script ended with %v, want the code %d", err, code)
	}
}
