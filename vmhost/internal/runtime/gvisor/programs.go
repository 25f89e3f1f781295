//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
)

const (
	runscProgram = "runsc"
	// prewarmer is the only one that runsc starts by its path, and as another user.
	prewarmer = "gvisor-sentry-prewarmer"
)

var programNames = []string{runscProgram, "gvisor_sentry", prewarmer, "gvisor-proc-umounter", "runsc-fd-parking"}

// programs is a folder that holds one build of gVisor.
type programs string

// findPrograms looks where the build and its archive put them, and where an installation does, unless dir says.
func findPrograms(dir string) (programs, error) {
	candidates := []string{dir}
	if dir == "" {
		self, err := os.Executable()
		if err != nil {
			return "", err
		}
		beside := filepath.Dir(self)
		candidates = []string{filepath.Join(beside, "gvisor"), filepath.Join(beside, "../lib/berth/gvisor")}
	}
	for _, candidate := range candidates {
		dir, err := realPath(candidate)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return "", err
		}
		return programs(dir), programs(dir).check()
	}
	const missing = "gVisor's programs are not in %s: run `make build`, or set gvisor to their folder"
	return "", fmt.Errorf(missing, candidates[0])
}

func (p programs) path(name string) string { return filepath.Join(string(p), name) }

func (p programs) paths() (paths []string) {
	for _, name := range programNames {
		paths = append(paths, p.path(name))
	}
	return paths
}

func (p programs) check() error {
	for _, path := range p.paths() {
		if _, err := exec.LookPath(path); err != nil {
			return fmt.Errorf("a program of gVisor's is missing, which `make build` makes: %w", err)
		}
	}
	return nil
}

var versionLine = regexp.MustCompile(`^runsc version ([\w.-]+)\n`)

func (p programs) version(ctx context.Context) (string, error) {
	runsc := p.path(runscProgram)
	output, err := exec.CommandContext(ctx, runsc, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("run %s: %w", runsc, err)
	}
	found := versionLine.FindSubmatch(output)
	if found == nil || string(found[1]) == "VERSION_MISSING" {
		return "", fmt.Errorf("%s has no version, by which its checkpoints are told from another's", runsc)
	}
	return string(found[1]), nil
}

// linkInto makes the programs appear in a new folder. The sandbox's user can start the prewarmer there
// although it may not enter the folders above, or those of the programs.
func (p programs) linkInto(dir string) error {
	if err := makeOpenFolder(dir); err != nil {
		return err
	}
	for _, name := range programNames {
		place := os.Symlink
		if name == prewarmer {
			place = copyProgram
		}
		if err := place(p.path(name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// copyInto returns programs that can be run, in a new folder.
func (p programs) copyInto(dir string) (programs, error) {
	if err := makeOpenFolder(dir); err != nil {
		return "", err
	}
	for _, name := range programNames {
		if err := copyProgram(p.path(name), filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	return programs(dir), nil
}

func copyProgram(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	// A process that another goroutine forked meanwhile would hold the file open, and so keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(to, content, 0o700); err != nil {
		return err
	}
	return os.Chmod(to, 0o755)
}

// makeOpenFolder makes a folder that any user can enter, whatever the umask.
func makeOpenFolder(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}
