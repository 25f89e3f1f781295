//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/keeper"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// controlTimeout is how long a sandbox may take over a call that moves no data.
const controlTimeout = time.Minute

var errNoAnswer = errors.New("the sandbox did not answer in time")

// sandbox is the processes of one bundle, under their keeper.
type sandbox struct {
	bundle
	lifeline io.WriteCloser // the keeper's input
	console  console
	started  chan struct{}
	done     chan struct{}
	pid      int // of gVisor's kernel; set before started is closed

	// These are set before done is closed. status is nil unless the keeper saw the sandbox end.
	status   *syscall.WaitStatus
	exit     *runtime.Exit
	leftover error
}

// launch says how a sandbox comes to run.
type launch struct {
	// verb is "run" or "restore", and its flags.
	verb []string
	// files become the guest's descriptors from 3 on. The caller closes them.
	files []*os.File
	// salvage is nil unless the files of an orphan matter.
	salvage *keeper.Salvage
}

// launch writes the bundle, and returns once its sandbox runs.
func (r *Runtime) launch(ctx context.Context, b bundle, how launch) (*sandbox, error) {
	if err := b.write(); err != nil {
		return nil, err
	}
	s := &sandbox{bundle: b, started: make(chan struct{}), done: make(chan struct{})}
	// The keeper's own program comes after the guest's files, which is where the fork finds it.
	cmd := &exec.Cmd{
		Path: fmt.Sprintf("/proc/self/fd/%d", 3+len(how.files)), Args: []string{keeper.Program, b.dir},
		Dir: b.dir, Env: environment(), ExtraFiles: slices.Concat(how.files, []*os.File{r.keeper}),
		Stderr: &s.console, WaitDelay: time.Second, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	join, err := s.startKeeper(cmd, r.unconfined == nil)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the sandbox's keeper: %w", err), cgroup.Host().Remove(b.dir))
	}
	if err := s.start(ctx, how, join); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// startKeeper returns the cgroups that the keeper has yet to join. It starts in one of version 2.
func (s *sandbox) startKeeper(cmd *exec.Cmd, confined bool) (join []string, err error) {
	tree := cgroup.Host()
	if confined {
		if join, err = tree.Make(s.dir, s.size()); err != nil {
			return nil, err
		}
		if err := tree.ForbidSwap(s.dir); err != nil {
			return nil, err
		}
	}
	if confined && tree.Version == 2 {
		folder, err := os.Open(join[0])
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		cmd.SysProcAttr.UseCgroupFD = true
		cmd.SysProcAttr.CgroupFD = int(folder.Fd())
		join = nil
	}
	if s.lifeline, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	reports, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go s.follow(cmd, reports)
	return join, nil
}

func (s *sandbox) start(ctx context.Context, how launch, join []string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout(), errNoAnswer)
	defer cancel()
	verb := slices.Concat(how.verb, []string{"--detach", "--bundle=" + s.dir, "--pid-file=" + keeper.PIDFile})
	for i := range how.files {
		verb = append(verb, fmt.Sprintf("--pass-fd=%d:%d", 3+i, 3+i))
	}
	plan := keeper.Plan{Join: join, Start: s.runsc(verb...), Files: len(how.files), Salvage: how.salvage}
	// The agent has unmounted the host's folder before any checkpoint. At a boot, that ends the gofer.
	if how.verb[0] == "restore" {
		plan.State = fmt.Sprintf("%s/%s_sandbox:%s.state", stateFolder, s.id(), s.id())
	}
	_ = json.NewEncoder(s.lifeline).Encode(plan) // a keeper that does not take it has ended, which says why
	select {
	case <-s.started:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.done:
	}
	select {
	case <-s.started:
		return nil
	default:
		return fmt.Errorf("runsc %s failed: %q", how.verb[0], s.console.summary())
	}
}

// size holds the sandbox to its processors: each of its processes is one of the host's, and may run on any core.
// Each also has threads there, which cost the host memory that the guest does not see.
func (b bundle) size() cgroup.Size {
	const threadsPerMiB, leastThreads = 8, 8192
	size := cgroup.Size{VCPUs: b.shape.VCPUs, MemoryMiB: b.shape.MemoryMiB, CPUPercent: b.cpuPercent}
	if all := 100 * b.shape.VCPUs; b.shape.VCPUs < goruntime.NumCPU() {
		size.CPUPercent = min(all, cmp.Or(b.cpuPercent, all))
	}
	size.Threads = min(max(leastThreads, threadsPerMiB*b.shape.MemoryMiB), cgroup.HostThreads()/4)
	return size
}

// follow reads the keeper's reports, and clears up once it has ended.
func (s *sandbox) follow(cmd *exec.Cmd, reports io.Reader) {
	defer close(s.done)
	decoder := json.NewDecoder(reports)
	for {
		var report keeper.Report
		if decoder.Decode(&report) != nil {
			break
		}
		s.status = report.Status
		if report.Status == nil {
			s.pid = report.PID
			close(s.started)
		}
	}
	_ = cmd.Wait() // ProcessState has the outcome
	s.exit = s.explain(cgroup.Host().OutOfMemory(s.dir))
	if !cmd.ProcessState.Success() {
		s.leftover = keeper.KillAll(s.dir)
	}
	s.leftover = errors.Join(s.leftover, cgroup.Host().Remove(s.dir))
}

var panicLine = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)

func (s *sandbox) explain(outOfMemory bool) *runtime.Exit {
	printed := s.console.summary()
	switch {
	case outOfMemory:
		const detail = "the sandbox took more of the host's memory than a session of its size may, and was killed"
		return &runtime.Exit{Reason: protocol.ReasonVMMKilled, Detail: detail}
	case s.status == nil || s.status.Signaled() && s.status.Signal() == syscall.SIGKILL:
		return &runtime.Exit{Reason: protocol.ReasonVMMKilled, Detail: "the sandbox's process was killed"}
	case panicLine.MatchString(printed):
		return &runtime.Exit{Reason: protocol.ReasonKernelPanic, Detail: fmt.Sprintf("the sandbox failed: %q", printed)}
	case printed != "":
		detail := fmt.Sprintf("the guest's first process ended after printing %q", printed)
		return &runtime.Exit{Reason: protocol.ReasonGuestExited, Detail: detail}
	}
	return &runtime.Exit{Reason: protocol.ReasonGuestExited, Detail: "the guest's first process ended"}
}

func (s *sandbox) Done() <-chan struct{} { return s.done }

func (s *sandbox) Err() error {
	select {
	case <-s.done:
		return s.exit
	default:
		return nil
	}
}

func (s *sandbox) Close() error {
	_, _ = io.WriteString(s.lifeline, "{}") // it fails once the keeper has ended
	<-s.done
	return s.leftover
}

// orExit returns why the sandbox ended, if it has or is just about to, and otherwise err.
func (s *sandbox) orExit(err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-s.done:
		return s.exit
	case <-time.After(500 * time.Millisecond):
		return err
	}
}

// command returns a verb of runsc for the running sandbox.
func (s *sandbox) command(ctx context.Context, verb ...string) *exec.Cmd {
	argv := s.runsc(verb...)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = s.dir, environment()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's signals
	return cmd
}

// run waits for a verb of runsc even if ctx ends, since the sandbox would go on with it and take no other call.
// One that never finishes is ended.
func (s *sandbox) run(ctx context.Context, verb ...string) error {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout())
	defer cancel()
	var printed console
	cmd := s.command(bounded, verb...)
	cmd.Stderr = &printed
	err := cmd.Run()
	if err != nil && bounded.Err() != nil {
		return errors.Join(errNoAnswer, s.Close())
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return s.orExit(fmt.Errorf("runsc %s: %w: %q", verb[0], err, printed.summary()))
	}
	return nil
}

// control calls a method of the sandbox that takes and returns nothing, as runsc would. Starting runsc
// for it takes longer than all else in a create from the pool.
func (s *sandbox) control(ctx context.Context, method string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, controlTimeout, errNoAnswer)
	defer cancel()
	conn, err := vmm.Dial(ctx, s.path(stateFolder+"/runsc-"+s.id()+".sock"))
	if err != nil {
		return s.orExit(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var reply struct {
		Success bool
		Err     string
	}
	_, err = fmt.Fprintf(conn, `{"method":"containerManager.%s","arg":null}`, method)
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, 64<<10)).Decode(&reply)
	}
	if ctx.Err() != nil && err != nil {
		return context.Cause(ctx)
	}
	if err == nil && !reply.Success {
		err = fmt.Errorf("the sandbox refused %s: %.200q", method, reply.Err)
	}
	return s.orExit(err)
}

// console keeps the start of what is written to it: a failure of gVisor's says what went wrong first,
// and then lists every goroutine. One goroutine writes, until the command's Wait returns.
type console struct{ head []byte }

func (c *console) Write(p []byte) (int, error) {
	const most = 32 << 10
	c.head = append(c.head, p[:min(len(p), most-len(c.head))]...)
	return len(p), nil
}

func (c *console) summary() string {
	const most = 500
	text := panicLine.Find(c.head)
	if text == nil {
		text = c.head[max(0, len(c.head)-most):]
	}
	return strings.TrimSpace(string(text[:min(len(text), most)]))
}
