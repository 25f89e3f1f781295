package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/userns"
)

// supervisor runs its arguments, and answers SIGTERM by killing its own process
// group. mmdebstrap by itself carries on for minutes after that signal.
//
// It keeps the lock, and every other low descriptor, to itself: mmdebstrap names
// descriptors of its own in shell commands, where dash takes only 0 to 9.
const supervisor = `trap 'kill -KILL 0' TERM; "$@" <sources.list 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&- & wait $!`

// An installer runs mmdebstrap.
type installer struct {
	program string
	mode    string
	archive archive
}

// newInstaller checks that this host and user can build, and says what to do if not.
func newInstaller(ctx context.Context) (installer, error) {
	if runtime.GOARCH != "amd64" {
		return installer{}, fmt.Errorf("it needs an amd64 host, and this is %s", runtime.GOARCH)
	}
	program, err := findProgram("mmdebstrap", "mmdebstrap")
	if err != nil {
		return installer{}, err
	}
	mode, err := chooseMode(ctx, program)
	if err != nil {
		return installer{}, err
	}
	archive, err := hostArchive(ctx)
	return installer{program, mode, archive}, err
}

// run installs Debian under scratch and passes the tree to consume, as a tar.
// mmdebstrap and its children end with ctx, and with this process.
func (in installer) run(ctx context.Context, j job, scratch string, consume func(io.Reader) error) error {
	cmd, err := in.command(ctx, scratch)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(j.log, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.ExtraFiles = []*os.File{j.lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that started the child
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}

	var cause string
	var reader sync.WaitGroup
	reader.Go(func() { cause = followLog(stderr, log, j.step) })
	consumeErr := consume(stdout)
	// Reading on lets mmdebstrap finish, so that its failure is told apart from ours.
	_, drainErr := io.Copy(io.Discard, stdout)
	reader.Wait()
	err = cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%s (mmdebstrap: %w; its log is %s)", cause, err, j.log)
	}
	return errors.Join(consumeErr, drainErr)
}

// command keeps credentials out of the arguments, which every user can read.
func (in installer) command(ctx context.Context, scratch string) (*exec.Cmd, error) {
	keyring := filepath.Join(scratch, keyringFile)
	for name, text := range map[string]string{
		"apt.conf":           in.archive.settings,
		"download-kernel.sh": downloadKernelScript,
		"setup.sh":           setupScript,
		"sources.list":       sourcesList(in.archive.repositories, "signed-by="+keyring),
	} {
		if err := os.WriteFile(filepath.Join(scratch, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	args := []string{
		"-c", supervisor, "sh", in.program,
		"--mode=" + in.mode, "--variant=apt", "--architectures=amd64", "--format=tar",
		"--keyring=" + keyring,
		"--include=" + strings.Join(packages, ","),
		"--setup-hook=upload apt.conf /etc/apt/apt.conf.d/99host",
		"--customize-hook=upload download-kernel.sh /tmp/download-kernel.sh",
		`--customize-hook=sh "$1/tmp/download-kernel.sh" "$1" >&2`,
		"--customize-hook=upload setup.sh /tmp/setup.sh",
	}
	for _, d := range downloads {
		args = append(args, "--customize-hook=upload "+d.file+" /tmp/"+d.file)
	}
	args = append(args, `--customize-hook=chroot "$1" sh /tmp/setup.sh >&2`)
	for _, option := range dpkgOptions {
		args = append(args, "--dpkgopt="+option)
	}
	cmd := command(ctx, "/bin/sh", append(args, suite, "-", "-")...) // a tar out, and the sources in
	cmd.Dir = scratch
	cmd.Env = append(cmd.Env, "TMPDIR="+scratch)
	return cmd, nil
}

// subordinateIDs is the size of the range that covers every Debian user.
const subordinateIDs = 65536

// chooseMode returns the way for mmdebstrap to act as root. It prefers
// namespaces even for root itself: no mount then outlives a killed build.
func chooseMode(ctx context.Context, mmdebstrap string) (string, error) {
	if os.Geteuid() != 0 {
		return "unshare", checkUserNamespaces(ctx, mmdebstrap)
	}
	if command(ctx, "unshare", "--mount", "--pid", "--fork", "true").Run() != nil {
		return "root", nil // as in a container, where mmdebstrap mounts nothing
	}
	return "unshare", nil
}

func checkUserNamespaces(ctx context.Context, mmdebstrap string) error {
	if _, err := findProgram("newuidmap", "uidmap"); err != nil {
		return err
	}
	// mmdebstrap makes the trial itself, since AppArmor may allow it and not us.
	trial := command(ctx, mmdebstrap, "--unshare-helper", "true")
	trial.Dir = "/"
	_, err := output(trial)
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	me, userErr := user.Current()
	if userErr != nil {
		return fmt.Errorf("a user namespace needs a user with a name: %w", userErr)
	}
	subuid, _ := os.ReadFile("/etc/subuid") // a missing file grants no range
	subgid, _ := os.ReadFile("/etc/subgid")
	advice := namespaceAdvice(me.Username, subuid, subgid, userns.Diagnose(os.DirFS("/"), mmdebstrap))
	return fmt.Errorf("%s: %w", advice, err)
}

// namespaceAdvice says how to let a user into a user namespace.
func namespaceAdvice(name string, subuid, subgid []byte, restriction *userns.Restriction) string {
	var flags string
	for _, file := range []struct {
		flag   string
		ranges []byte
	}{{"--add-subuids", subuid}, {"--add-subgids", subgid}} {
		if granted, free := findRange(file.ranges, name); !granted {
			flags += fmt.Sprintf(" %s %d-%d", file.flag, free, free+subordinateIDs-1)
		}
	}
	if flags != "" {
		return fmt.Sprintf("%s has no subordinate ids: run `sudo usermod%s %s`", name, flags, name)
	}
	if restriction != nil {
		return restriction.Error()
	}
	return "user namespaces are not allowed here: build as root"
}

// findRange reports whether a subuid or subgid file grants name a range, and
// the first id above all its ranges.
func findRange(ranges []byte, name string) (granted bool, free int) {
	free = 100000
	for _, line := range cleanLines(ranges) {
		if fields := strings.Split(line, ":"); len(fields) == 3 {
			start, _ := strconv.Atoi(fields[1])
			count, _ := strconv.Atoi(fields[2])
			granted = granted || fields[0] == name
			free = max(free, start+count)
		}
	}
	return granted, free
}
