//go:build linux

// Nested runs the tests that need a real Firecracker: directly where a trial
// boot works, and otherwise inside an emulated QEMU guest, which has a KVM of
// its own. It is the last step of `make test-firecracker`.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/firecracker"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// trialTimeout is many times what a boot takes where KVM works.
const trialTimeout = 20 * time.Second

//go:embed tests.sh
var testsScript string

// job is one run of the tests.
type job struct {
	programs map[string]string // paths, by the names that tests.sh knows
	suite    string            // a -test.run pattern for the driver's tests
	story    string            // and one for the end-to-end tests
	root     string            // the default template's
	dir      string            // scratch space, on the image's file system
}

func main() {
	j := &job{programs: map[string]string{}}
	for name, usage := range map[string]string{
		"firecracker": "Firecracker",
		"jailer":      "its jailer; without one, the jailed tests are left out",
		"berth":       "a static build of berth",
		"suite.test":  "the driver's static test binary",
		"story.test":  "the static end-to-end test binary",
	} {
		flag.Func(name, usage, func(program string) (err error) {
			if program != "" {
				j.programs[name], err = exec.LookPath(program)
			}
			return err
		})
	}
	flag.StringVar(&j.suite, "suite", "", "the driver's tests to run, as a pattern; none if empty")
	flag.StringVar(&j.story, "story", "", "the end-to-end tests to run, as a pattern; none if empty")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status, err := j.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nested:", err)
		status = 1
	}
	os.Exit(status)
}

// run returns the tests' exit status.
func (j *job) run(ctx context.Context) (status int, err error) {
	if j.programs["firecracker"] == "" || j.suite+j.story == "" {
		return 0, errors.New("-firecracker is required, and -suite or -story")
	}
	j.root, err = template.LocalRoot(ctx, microvm.Roots{}, template.DefaultCache(), slog.Default())
	if err != nil {
		return 0, err
	}
	j.dir, err = os.MkdirTemp(template.DefaultCache(), "nested-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(j.dir)
	if err := j.gatherPrograms(); err != nil {
		return 0, err
	}
	err = j.trial(ctx)
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	if err != nil {
		fmt.Printf("Firecracker's trial boot failed here: %v\n", err)
		fmt.Println("Running the tests inside an emulated guest, which is slow.")
		return j.runNested(ctx)
	}
	fmt.Println("Firecracker's trial boot worked. Running the tests on this host.")
	return j.runDirectly(ctx)
}

func (j *job) trial(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	driver, err := firecracker.New(ctx, firecracker.Options{Program: j.programs["firecracker"]})
	if err != nil {
		return err
	}
	agent, err := template.Agent()
	if err != nil {
		return err
	}
	shape := runtime.Shape{VCPUs: 1, MemoryMiB: 256, DiskMiB: 64}
	base := template.Base{Runtime: microvm.New(driver, agent), Root: j.root, Shape: shape}
	return base.Trial(ctx, j.dir)
}

// command is the same on the host and in the guest, but for where the programs are.
func (j *job) command(programs string) []string {
	return []string{"sh", "-c", testsScript, "tests.sh", programs, j.suite, j.story}
}

func (j *job) runDirectly(ctx context.Context) (int, error) {
	argv := j.command(filepath.Join(j.kit(), "bin"))
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = j.dir, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
