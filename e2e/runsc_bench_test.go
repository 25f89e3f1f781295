package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// bareRunsc is the baseline of gVisor's sessions: a checkpoint of a sandbox that has nothing of Berth's in or around
// it, so no agent, keeper, cgroup, record or store. It has a session's build of runsc, flags, EROFS root, writable
// layer, size and user, and is detached as a session's is. Its first process is a bash that reads commands from a
// pipe and answers on another. Like a session's base, it has run a command before the checkpoint, which is not
// compressed and lies on local disk.
type bareRunsc struct {
	spec specs.Spec
	// id tells gVisor's kernel its size.
	id         string
	checkpoint string
}

// bareFlags are those of a session. newBareRunsc fails if they come to differ.
var bareFlags = []string{
	"--platform=systrap", "--network=none", "--directfs=false", "--gofer-network-namespace=new",
	"--root=/proc/self/cwd/state", "--overlay2=root:dir=/proc/self/cwd",
	"--ignore-cgroups", "--in-sandbox-cgroup=v2", "--host-settings=ignore",
	"--allow-suid", "--net-raw", "--signal-unkillable-policy=linux", "--restore-spec-validation=ignore",
	"--allow-rootfs-tar-annotation", "--tar-timestamp-resolution=nanoseconds", "--panic-log=/proc/self/fd/2",
}

// newBareRunsc takes after a session of the template, which it creates and deletes. There must be no other machine.
func newBareRunsc(b *testing.B, u *Up, template string) *bareRunsc {
	like := u.NewBox(b, protocol.CreateRequest{Template: template, Isolation: protocol.IsolationGVisor})
	defer remove(b, like)
	keeper := OnlyMachine(b, u.Daemon)
	limits := u.Session(b, like.ID).Limits
	r := &bareRunsc{
		spec: bareSpec(b, like, keeper), id: fmt.Sprintf("berth-%dcpu-%dmib", limits.VCPUs, limits.MemoryMiB),
		checkpoint: b.TempDir(),
	}
	booted, _ := r.start(b, "run")
	defer booted.remove(b)
	if bare, session := flagsOf(booted.process.Pid), flagsOf(vmmOf(b, keeper)); !slices.Equal(bare, session) {
		b.Fatalf("a bare sandbox has the flags %q, and a session's %q", bare, session)
	}
	size := `echo $(nproc) $(grep MemTotal /proc/meminfo)`
	booted.run(b, chore{command: size, prints: strings.TrimSpace(like.Result(b, Job{Command: size}).Stdout)})
	output, err := r.command(booted.dir, "checkpoint", "--compression=none", "--image-path="+r.checkpoint).
		CombinedOutput()
	if err != nil {
		b.Fatalf("runsc checkpoint: %v: %s", err, output)
	}
	version, err := exec.Command(gvisorProgram(b, "runsc"), "--version").Output()
	Must(b, err)
	name, _, _ := strings.Cut(string(version), "\n")
	report.AddPlatform(name)
	return r
}

// bareSpec returns the session's own description to runsc, with a shell in place of the agent and no mounts.
func bareSpec(b *testing.B, like Box, keeper int) (spec specs.Spec) {
	bundle := argumentsOf(keeper)[1]
	config, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	Must(b, err)
	Must(b, json.Unmarshal(config, &spec))
	user := &spec.Process.User
	Must(b, Failure(fmt.Sscan(like.Result(b, Job{Command: "id -u; id -g"}).Stdout, &user.UID, &user.GID)))
	// A session's /tmp and workspace are in its writable layer. Here /tmp is in memory, and /var/tmp is not.
	const folder = "/var/tmp"
	spec.Process.Args = []string{"/bin/bash"}
	spec.Process.Cwd = folder
	spec.Process.Env = []string{
		"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + folder, "TMPDIR=" + folder,
	}
	spec.Mounts = nil
	return spec
}

func argumentsOf(pid int) []string { return strings.Split(commandLineOf(pid), "\x00") }

// flagsOf returns the settings that runsc has passed on to a sandbox.
func flagsOf(sandbox int) []string {
	arguments := argumentsOf(sandbox)
	return slices.Sorted(slices.Values(arguments[1:slices.Index(arguments, "boot")]))
}

func gvisorProgram(b *testing.B, name string) string {
	return filepath.Join(filepath.Dir(Binary(b)), "gvisor", name)
}

func (r *bareRunsc) command(dir string, verb ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(dir, "programs/runsc"), slices.Concat(bareFlags, verb, []string{r.id})...)
	cmd.Dir = dir
	cmd.Env = []string{"GVISOR_SIDECAR_BINARIES_DIR=/proc/self/cwd/programs"}
	return cmd
}

// writeBundle returns a new folder for one sandbox, whose user may not be able to enter those above.
func (r *bareRunsc) writeBundle(b *testing.B) string {
	dir, err := filepath.EvalSymlinks(b.TempDir())
	Must(b, err)
	empty, programs := filepath.Join(dir, "empty"), filepath.Join(dir, "programs")
	for _, folder := range []string{dir, empty, programs} {
		Must(b, os.MkdirAll(folder, 0o755))
		Must(b, os.Chmod(folder, 0o755))
	}
	for _, name := range []string{"runsc", "gvisor_sentry", "gvisor-proc-umounter", "runsc-fd-parking"} {
		Must(b, os.Symlink(gvisorProgram(b, name), filepath.Join(programs, name)))
	}
	const prewarmer = "gvisor-sentry-prewarmer" // which that user starts
	program, err := os.ReadFile(gvisorProgram(b, prewarmer))
	Must(b, err)
	Must(b, os.WriteFile(filepath.Join(programs, prewarmer), program, 0o755))
	Must(b, os.Chmod(filepath.Join(programs, prewarmer), 0o755))

	spec := r.spec
	spec.Root = &specs.Root{Path: empty}
	// runsc makes a writable layer only for a sandbox that has some folder of the host's.
	spec.Mounts = []specs.Mount{{Destination: "/mnt", Type: "bind", Source: empty, Options: []string{"ro"}}}
	config, err := json.Marshal(spec)
	Must(b, err)
	Must(b, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	return dir
}

// restore is a bare restore. Its milliseconds run from the start of `runsc restore` to the shell's answer to an echo,
// which was waiting in the pipe and starts no process. The bundle is written before, and runsc need not have exited.
func (r *bareRunsc) restore(b *testing.B) (*bareSandbox, []float64) {
	return r.start(b, "restore", "--image-path="+r.checkpoint)
}

func (r *bareRunsc) start(b *testing.B, verb ...string) (*bareSandbox, []float64) {
	s := &bareSandbox{dir: r.writeBundle(b)}
	pidFile := filepath.Join(s.dir, "pid")
	cmd := r.command(s.dir, slices.Concat(verb, []string{"--detach", "--bundle=" + s.dir, "--pid-file=" + pidFile})...)
	theirs := s.openStdio(b)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	s.send(b, firstCommand.command)
	took := timed(func() {
		Must(b, cmd.Start())
		for _, file := range theirs {
			Must(b, file.Close())
		}
		s.expect(b, firstCommand)
	})
	Must(b, cmd.Wait())
	text, err := os.ReadFile(pidFile)
	Must(b, err)
	pid, err := strconv.Atoi(string(text))
	Must(b, err)
	s.process, err = os.FindProcess(pid)
	Must(b, err)
	b.Cleanup(func() { s.remove(b) })
	return s, took
}

// bareSandbox is a running sandbox of a [bareRunsc]. Its shell ends with its input, so it cannot outlive this process.
type bareSandbox struct {
	dir           string
	input, output *os.File
	answers       *bufio.Reader
	process       *os.Process
	removed       bool
}

// openStdio returns the sandbox's ends.
func (s *bareSandbox) openStdio(b *testing.B) []*os.File {
	stdin, input, err := os.Pipe()
	Must(b, err)
	output, stdout, err := os.Pipe()
	Must(b, err)
	stderr, err := os.Create(filepath.Join(s.dir, "stderr"))
	Must(b, err)
	s.input, s.output, s.answers = input, output, bufio.NewReader(output)
	b.Cleanup(func() {
		_ = input.Close()
		_ = output.Close()
	})
	return []*os.File{stdin, stdout, stderr}
}

func (s *bareSandbox) send(b *testing.B, line string) {
	Must(b, s.output.SetReadDeadline(time.Now().Add(Patience)))
	Must(b, Failure(fmt.Fprintf(s.input, "%s && printf '\\0' || printf 'failed\\0'\n", line)))
}

func (s *bareSandbox) expect(b *testing.B, c chore) {
	answer, err := s.answers.ReadString(0)
	if err != nil || strings.Trim(answer, "\n\x00") != c.prints {
		stderr, _ := os.ReadFile(filepath.Join(s.dir, "stderr"))
		b.Fatalf("in a bare sandbox %s printed %q and %.2000q, want %q: %v", c.command, answer, stderr, c.prints, err)
	}
}

// run times a chore in a bash of its own, which is how a session runs one.
func (s *bareSandbox) run(b *testing.B, c chore) []float64 {
	return timed(func() {
		s.send(b, "bash -c '"+strings.ReplaceAll(c.command, "'", `'\''`)+"' </dev/null")
		s.expect(b, c)
	})
}

// processes returns all that runsc has left running for the sandbox.
func (s *bareSandbox) processes() (pids []int) {
	for _, pid := range allProcesses() {
		cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		// The sandbox and its gofer have left the folder, and name it as their bundle.
		if cwd == s.dir || strings.Contains(commandLineOf(pid), s.dir+"\x00") {
			pids = append(pids, pid)
		}
	}
	return withDescendants(pids...)
}

// remove returns once its processes have ended, so that they slow no other measurement.
func (s *bareSandbox) remove(b *testing.B) {
	if s.removed {
		return
	}
	s.removed = true
	processes := s.processes()
	_ = s.process.Kill() // it may have ended
	Eventually(b, "a bare sandbox has ended", func() bool { return !slices.ContainsFunc(processes, Alive) })
}
