package fast

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/crypto/ssh"
	"golang.org/x/term"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// listUser gives the tests' user the name that OpenSSH insists on. Only the tests' own mounts change.
var listUser = sync.OnceValue(func() error {
	if _, err := user.LookupId(fmt.Sprint(os.Getuid())); err == nil {
		return nil
	}
	file, err := os.CreateTemp("", "passwd")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := fmt.Fprintf(file, "tester:x:%d:%d::/:/bin/sh\n", os.Getuid(), os.Getgid()); err != nil {
		return err
	}
	return syscall.Mount(file.Name(), "/etc/passwd", "", syscall.MS_BIND, "")
})

func newSSH(t *testing.T, site *Site, request protocol.CreateRequest) (Box, SSH) {
	t.Helper()
	Must(t, listUser())
	b := site.NewBox(t, request)
	return b, b.SSH(t)
}

func wantWords(t *testing.T, text fmt.Stringer, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text.String(), word) {
			t.Errorf("%q lacks %q", text, word)
		}
	}
}

func awaitNoCommands(t *testing.T, b Box) {
	t.Helper()
	Eventually(t, "the session lists nothing of ssh's but terminals that have ended", func() bool {
		processes, err := b.Client.Processes(Bounded(t), b.ID)
		Must(t, err)
		return !slices.ContainsFunc(processes, func(p protocol.Process) bool {
			return strings.HasPrefix(p.ID, "ssh-") && (p.PTY == nil || p.Status == protocol.StatusRunning)
		})
	})
}

// dialSSH is for what OpenSSH's programs cannot be told to send.
func dialSSH(t *testing.T, b Box) *ssh.Client {
	t.Helper()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	Must(t, err)
	near, far := os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
	defer near.Close()
	defer far.Close()
	proxy := Berth(t, "BERTH_URL="+b.URL, "BERTH_TOKEN="+b.Admin, "ssh", "--stdio", b.ID)
	proxy.Stdin, proxy.Stdout = far, far
	Must(t, proxy.Start())
	conn, err := net.FileConn(near)
	Must(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		_ = proxy.Wait()
	})
	config := &ssh.ClientConfig{User: "_default", HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	opened, channels, requests, err := ssh.NewClientConn(conn, "", config)
	Must(t, err)
	return ssh.NewClient(opened, channels, requests)
}

func TestSSHRunsCommands(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{
		Secrets: map[string]protocol.Secret{"KEY": {Value: "k3y-4f1c"}},
	})
	both := s.Want(t, `echo in |
		ssh -o SetEnv='A=b LC_ALL=xx_XX' $HOST 'cat; echo $PWD $A$LC_ALL; echo err >&2; exit 7' || echo $?`,
		"in\n/workspace b\n7")
	if got := both.Stderr.String(); got != "err\n" {
		t.Errorf("its stderr is %q", got)
	}
	s.Want(t, `ssh $HOST yes | head -1`, "y")

	// A protocol whose turn ends with the start of a secret must not hang, nor a file that has one be changed.
	talk := s.Start(t, `ssh $HOST 'printf k3y-; read x; echo 4f1c; read x'`)
	talk.Type(t, "", "k3y-")
	talk.Type(t, "\n", "k3y-4f1c")
	processes, err := b.Client.Processes(Bounded(t), b.ID)
	Must(t, err)
	if got := b.Output(t, processes[len(processes)-1].ID, client.OutputOptions{}); got != "" {
		t.Errorf("another reader got %q", got)
	}
	talk.WantExit(t, 1)
	s.Want(t, `ssh -tt $HOST 'echo $KEY'`, "********")

	refused := s.Want(t, `
		ssh nobody-here@$HOST true || echo $?
		ssh $HOST "$(printf 'echo \377')" || echo $?
		ssh -o ExitOnForwardFailure=yes -R 8000:localhost:1 $HOST true || echo $?
		ssh -W db.invalid:5432 $HOST || echo $?
		ssh -W localhost:1 $HOST || echo $?
		ssh -s $HOST netconf || echo $?
		ssh s_missing.berth true || echo $?
		BERTH_TOKEN=`+b.MintFor(t, b.ID, protocol.ScopeWatch, time.Hour)+` ssh $HOST true || echo $?
		ssh-agent ssh -A $HOST 'echo 0'`, strings.Repeat("255\n", 8)+"0")
	wantWords(t, &refused.Stderr, `"nobody-here"`, "must be UTF-8", "(-R) is not supported", `not "db.invalid"`,
		"connections on port 1", `"netconf" is not supported`, "session_not_found", "watch token", "agent forwarding")

	session, err := dialSSH(t, b).NewSession()
	Must(t, err)
	Must(t, session.Start("sleep 1000"))
	Must(t, session.Signal(ssh.SIGTERM))
	if exit, ok := errors.AsType[*ssh.ExitError](session.Wait()); !ok || exit.Signal() != "TERM" {
		t.Errorf("after a signal the command ended with %v", exit)
	}

	direct := Berth(t, "BERTH_TOKEN="+b.Admin, "ssh", b.ID, "--url", b.URL, "wc", "-c;", "exit", "3")
	direct.Stdin = strings.NewReader("four")
	if printed, _ := direct.Output(); string(printed) != "4\n" || direct.ProcessState.ExitCode() != 3 {
		t.Errorf("berth ssh printed %q, and ended with %v", printed, direct.ProcessState)
	}
	awaitNoCommands(t, b)
}

// sshWindow starts cmd in a terminal window.
func sshWindow(t *testing.T, cmd *exec.Cmd) *shellWindow {
	t.Helper()
	keyboard, tty, err := pty.Open()
	Must(t, err)
	Must(t, pty.Setsize(keyboard, &pty.Winsize{Cols: 137, Rows: 43}))
	before, err := term.GetState(int(tty.Fd()))
	Must(t, err)
	w := &shellWindow{t: t, keyboard: keyboard, before: *before, cmd: cmd}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	Must(t, cmd.Start())
	go func() { _, _ = io.Copy(&w.shown, keyboard) }()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_, _ = tty.Close(), keyboard.Close()
		if t.Failed() {
			t.Logf("the window shows %q", &w.shown)
		}
	})
	return w
}

func TestSSHSleepsAndWakes(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{})
	windows := []*shellWindow{
		sshWindow(t, s.Command(t, `TERM=vt220 exec ssh -o ServerAliveInterval=1 $HOST`)),
		sshWindow(t, Berth(t, "BERTH_URL="+b.URL, "BERTH_TOKEN="+b.Admin, "ssh", b.ID)),
	}
	for _, w := range windows {
		w.press("X=kept; stty size; echo $TERM\r")
		w.see("43 137")
	}
	windows[0].see("vt220")

	// As VS Code does it: a shell on standard input, which starts a server that is then reached through SOCKS.
	socks := listen(t)
	Must(t, socks.Close())
	editor := s.Start(t, "exec ssh -T -D "+socks.Addr().String()+" $HOST bash")
	editor.Type(t, "echo hello > page; python3 -u -m http.server -b 127.0.0.1 8000 2>&1 &\n", "Serving HTTP")
	fetch := "curl -s --noproxy '' --socks5-hostname " + socks.Addr().String() + " http://localhost:8000/page"
	s.Want(t, fetch, "hello")
	s.Want(t, `printf 'GET /page HTTP/1.0\r\n\r\n' | ssh -W localhost:8000 $HOST | tail -1`, "hello")

	idle := func(timeout time.Duration) {
		change := protocol.UpdateRequest{IdleTimeout: Duration(timeout)}
		Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, change)))
	}
	idle(time.Second)
	b.AwaitState(t, b.ID, protocol.StatePaused)
	s.Want(t, `ssh $HOST 'sleep 2; echo command' & echo 'sleep 4; echo script' | ssh $HOST; wait`, "command\nscript")
	idle(0)
	forwarded := s.Start(t, `ssh -W localhost:8000 $HOST`)
	Eventually(t, "the connection is open", func() bool {
		return b.Result(t, Job{Command: "grep -c ':1F40 .*:.* 01 ' /proc/self/net/tcp"}).Stdout != "0\n"
	})
	b.Pause(t, b.ID)
	Eventually(t, "the cut is told", func() bool { return strings.Contains(forwarded.Stderr.String(), "port 8000") })
	b.WantStillAsleep(t, b.ID)
	s.Want(t, fetch, "hello")
	b.Pause(t, b.ID)
	editor.Type(t, "echo $((6*7))\n", "42")
	for _, w := range windows {
		b.Pause(t, b.ID)
		w.press("echo $X$X\r")
		w.see("keptkept")
		Must(t, pty.Setsize(w.keyboard, &pty.Winsize{Cols: 99, Rows: 33}))
		w.press("until [ \"$(stty size)\" = '33 99' ]; do sleep 0.1; done; exit 5\r")
		w.wantExit(5)
	}

	// The server outlives the editor's connection, as it does under sshd.
	Must(t, editor.Cmd.Process.Kill())
	awaitNoCommands(t, b)
	b.Want(t, "curl -s localhost:8000/page", "hello")
}

func TestSSHHangsUpOnWhatItsClientLeaves(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{})
	upload := s.Start(t, `exec ssh $HOST 'tee part && touch whole'`)
	upload.Type(t, "half", "half")
	shell := s.Start(t, `exec ssh -tt $HOST`)
	shell.Type(t, "setsid sleep 1001 & sleep 0.1; sh -c 'echo $((6*7)); sleep 1000'\r", "42")
	Must(t, upload.Cmd.Process.Kill())
	Must(t, shell.Cmd.Process.Kill())
	awaitNoCommands(t, b)
	b.Want(t, `ls; grep -lsa 'sleep.100[1]' /proc/[0-9]*/cmdline | wc -l`, "part\n1")

	// A client that cannot say that it has gone is hung up on in time, even after a pause.
	pipe := &protocol.Pipe{Writer: "gone", Timeout: protocol.Duration(2 * time.Second)}
	b.Begin(t, Job{ID: "ssh-orphan", Command: "yes", Pipe: pipe})
	b.Pause(t, b.ID)
	Must(t, Failure(b.Client.ResumeSession(Bounded(t), b.ID)))
	awaitNoCommands(t, b)
}

func TestSSHHangsUpWhileAsleep(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	site, _ := c.Gateway(t)
	bucket := c.FaultyBucket(t)
	first := c.VMHost(t, "a")
	Must(t, listUser())
	b := site.LastingBox(t, protocol.CreateRequest{})
	s := b.SSH(t)
	shell, command := s.Start(t, `exec ssh -tt $HOST`), s.Start(t, `exec ssh $HOST 'echo go; sleep 1000'`)
	shell.Type(t, "echo $((6*7))\r", "42")
	command.Type(t, "", "go")
	b.Pause(t, b.ID)
	var stored atomic.Int32
	bucket.OnWrite("/record", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(w, r)
		stored.Add(1)
	})
	Must(t, shell.Cmd.Process.Kill())
	Must(t, command.Cmd.Process.Kill())
	Eventually(t, "both hang-ups are stored", func() bool { return stored.Load() >= 2 })
	first.Interrupt(t)
	c.VMHost(t, "b")
	b.WantStillAsleep(t, b.ID)
	Must(t, Failure(b.Client.ResumeSession(Bounded(t), b.ID)))
	awaitNoCommands(t, b)
}

func TestSSHPipeIsNotAWatchersToOwn(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	watcher := b.OpenRaw(t, b.MintFor(t, b.ID, protocol.ScopeWatch, time.Hour), b.ID)
	terminal := InTerminal("terminal", "cat")
	terminal.Pipe = &protocol.Pipe{Writer: "owner", Timeout: protocol.Duration(2 * time.Second)}
	b.Begin(t, terminal)
	watcher.Send(protocol.Frame{Type: protocol.FrameAttach, Channel: 1, ID: "terminal", Writer: "owner", Credit: 1000})
	if ended := watcher.Until(protocol.FrameExit).Process; ended.Signal != "HUP" {
		t.Errorf("with only a watcher, it ended as %+v", ended)
	}
}

func TestSSHLosesNoByte(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	site, _ := c.Gateway(t)
	first := c.VMHost(t, "a")
	network := NewSocketProxy(t, site, Patience)
	Must(t, listUser())
	b := site.LastingBox(t, protocol.CreateRequest{Limits: protocol.Limits{OutputBytes: 1 << 20}})
	s := Box{Site: network.Site, ID: b.ID}.SSH(t)
	const size = 13 << 20
	sum := b.Result(t, Job{Command: fmt.Sprintf("head -c %d /dev/urandom | tee /tmp/data | sha256sum", size)}).Stdout

	cat := s.Command(t, `exec ssh $HOST cat /tmp/data`)
	out, err := cat.StdoutPipe()
	Must(t, err)
	Must(t, cat.Start())
	hash := sha256.New()
	read := func(n int64) { Must(t, Failure(io.CopyN(hash, out, n))) }
	read(1 << 20)
	network.Route(nil)
	b.Want(t, "cat /tmp/data > /dev/null", "") // time enough for a writer that nothing held back
	network.Route(site)
	read(2 << 20)
	c.VMHost(t, "b")
	first.Interrupt(t)
	read(2 << 20)
	b.AwaitState(t, b.ID, protocol.StateRunning)
	b.Pause(t, b.ID) // and nobody resumes it
	read(size - 5<<20)
	Must(t, cat.Wait())
	if got := fmt.Sprintf("%x  -\n", hash.Sum(nil)); got != sum {
		t.Errorf("the output has the sum %s, want %s", got, sum)
	}
	awaitNoCommands(t, b)
}

func TestSSHConfigQuotesPaths(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	b, s := newSSH(t, u.Site, protocol.CreateRequest{})
	odd := filepath.Join(t.TempDir(), `it's "100%h" $(odd) #\`)
	Must(t, os.Mkdir(odd, 0o700))
	Must(t, os.Symlink(Binary(t), filepath.Join(odd, "berth")))
	Must(t, os.Symlink(filepath.Join(u.Data, "keys"), filepath.Join(odd, "keys")))
	Must(t, os.WriteFile(filepath.Join(odd, "url"), []byte(b.URL), 0o600))
	Must(t, os.Symlink(odd, filepath.Join(s.Dir, "odd")))
	s.Want(t, `unset BERTH_URL BERTH_TOKEN; (cd -P odd; ./berth ssh-config --data .) > config
		grep -c 'odd) #' config; ssh -F config $HOST echo reached`, "1\nreached")
}
