//go:build linux

// Package modprobe loads kernel modules in a guest whose image has no program for that.
package modprobe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// NotOnGVisor is what a user who asks gVisor for a module is told.
const NotOnGVisor = "gVisor has no kernel modules, and runs no containers; " +
	"create the session with isolation: microvm (--isolation microvm)"

var errUsage = errors.New("this one knows only [-q] NAME [KEY=VALUE...] and [-q] -a NAME...; install kmod for more")

// RunIfAsked does not return if this process was started as modprobe.
func RunIfAsked() {
	if filepath.Base(os.Args[0]) != filepath.Base(devices.Modprobe) {
		return
	}
	r, err := parse(os.Args[1:])
	if err == nil {
		err = r.run()
	}
	if err == nil {
		os.Exit(0)
	}
	if !r.quiet {
		fmt.Fprintln(os.Stderr, "modprobe:", err)
	}
	os.Exit(1)
}

type request struct {
	names      []string
	parameters string
	quiet      bool
}

func parse(args []string) (r request, err error) {
	all := false
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		flag := args[0]
		args = args[1:]
		if flag == "--" {
			break
		}
		letters := strings.NewReplacer("--quiet", "q", "--all", "a", "--verbose", "v", "-", "").Replace(flag)
		if strings.Trim(letters, "qav") != "" {
			return request{}, errUsage
		}
		r.quiet = r.quiet || strings.Contains(letters, "q")
		all = all || strings.Contains(letters, "a")
	}
	switch {
	case len(args) == 0:
		return request{}, errUsage
	case all:
		r.names = args
	default:
		r.names, r.parameters = args[:1], strings.Join(args[1:], " ")
	}
	return r, nil
}

func (r request) run() error {
	var kernel unix.Utsname
	if err := unix.Uname(&kernel); err != nil {
		return err
	}
	release := unix.ByteSliceToString(kernel.Release[:])
	if strings.HasSuffix(release, "-gvisor") {
		return errors.New(NotOnGVisor)
	}
	folder := "/lib/modules/" + release
	var errs []error
	for _, name := range r.names {
		errs = append(errs, r.load(folder, name))
	}
	return errors.Join(errs...)
}

// load succeeds if any of the modules that answer to the name loads. Some are for other processors.
func (r request) load(folder, name string) error {
	chains, found := index{os.DirFS(folder)}.find(name)
	if !found {
		return fmt.Errorf("there is no module %q in %s", name, folder)
	}
	var errs []error
	for _, chain := range chains {
		errs = append(errs, r.loadChain(folder, chain))
	}
	if slices.Contains(errs, nil) {
		return nil
	}
	return errors.Join(errs...)
}

func (r request) loadChain(folder string, chain []string) error {
	for i, file := range slices.Backward(chain) {
		parameters := ""
		if i == 0 {
			parameters = r.parameters
		}
		if err := insert(filepath.Join(folder, file), parameters); err != nil {
			return fmt.Errorf("load %s: %w", file, err)
		}
	}
	return nil
}

// insert refuses a file that a user could have written, since any user can make the kernel ask for a module.
func insert(path, parameters string) error {
	if _, err := os.Stat("/sys/module/" + moduleName(path) + "/initstate"); err == nil {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0 {
		return errors.New("others than root can write to it")
	}
	flags := 0
	if filepath.Ext(path) != ".ko" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	err = unix.FinitModule(int(file.Fd()), parameters, flags)
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}
