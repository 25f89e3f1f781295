//go:build linux

package gvisor

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// What a conversion may take. It holds a description of every file in memory, but none of their data.
const (
	convertTimeout      = 2 * time.Minute
	slowestMiBPerSecond = 10
	convertMemoryMiB    = 512
	inputMiBPerMemory   = 4
	maxOutcomeBytes     = 1 << 10
)

// conversionError is why the agent could not convert a disk, as opposed to what went wrong around it.
type conversionError string

func (e conversionError) Error() string { return fmt.Sprintf("%q", string(e)) }

// Is blames the disk for all but a host that has no room for the output.
func (e conversionError) Is(target error) bool {
	if strings.HasSuffix(string(e), syscall.ENOSPC.Error()) {
		return target == syscall.ENOSPC
	}
	return target == runtime.ErrUnstorable
}

// convert has the agent write a new file from disks that a guest made, which the host must not parse. It runs alone
// in a sandbox, which has descriptors for those files and a folder under dir for as long as it lasts.
func (r *Runtime) convert(ctx context.Context, dir, conversion, output string, inputs ...string) error {
	outcome, outcomeEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer outcome.Close()
	files := []*os.File{outcomeEnd}
	defer func() { closeAll(files...) }()
	out, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	files = append(files, out)
	var inputMiB int
	for _, path := range inputs {
		in, err := os.Open(path)
		if err != nil {
			return err
		}
		files = append(files, in)
		info, err := in.Stat()
		if err != nil {
			return err
		}
		inputMiB += int(info.Size() >> 20)
	}

	timeout := convertTimeout + time.Duration(inputMiB)*time.Second/slowestMiBPerSecond
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the conversion took more than %s", timeout))
	defer cancel()
	b, err := r.describeConverter(dir, conversion, convertMemoryMiB+inputMiB/inputMiBPerMemory)
	if err != nil {
		return err
	}
	if err := os.RemoveAll(b.dir); err != nil { // which a vmhost that was killed may have left
		return err
	}
	defer os.Remove(b.agentImage)
	defer os.RemoveAll(b.dir)
	if err := writeImageWith(b.agentImage, r.agent, nil); err != nil {
		return err
	}
	s, err := r.launch(ctx, b, launch{verb: []string{"run"}, files: files})
	if err != nil {
		return err
	}
	closeAll(outcomeEnd)
	err = s.awaitOutcome(ctx, outcome)
	return errors.Join(err, s.Close())
}

func (r *Runtime) describeConverter(dir, conversion string, memoryMiB int) (bundle, error) {
	dir, err := realPath(dir)
	program := filepath.Join(dir, "converter.erofs")
	return bundle{
		dir: filepath.Join(dir, "converter"), programs: r.programs, root: program, agentImage: program,
		shape: runtime.Shape{VCPUs: 1, MemoryMiB: memoryMiB, DiskMiB: 1},
		args:  []string{devices.ConvertArgument, conversion},
	}, err
}

func (s *sandbox) awaitOutcome(ctx context.Context, outcome *os.File) error {
	defer context.AfterFunc(ctx, func() { _ = outcome.Close() })()
	line, err := bufio.NewReader(io.LimitReader(outcome, maxOutcomeBytes)).ReadString('\n')
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case line == "\n":
		return nil
	case line == "":
		// Its Exit must not pass for that of the instance.
		return conversionError("the converter ended: " + s.orExit(err).Error())
	}
	return conversionError(strings.TrimSpace(line))
}

// MakeRoot implements [runtime.RootMaker]. Unlike [Roots], it also takes a template that has only an ext4.
func (r *Runtime) MakeRoot(ctx context.Context, from runtime.Files, dir string) error {
	if from.Tar != nil {
		return r.Roots.MakeRoot(ctx, from, dir)
	}
	err := r.convert(ctx, dir, devices.ToEROFS, filepath.Join(dir, rootFile), image.Image{Dir: from.Dir}.Root())
	if err != nil {
		return fmt.Errorf("convert the root disk: %w", err)
	}
	return nil
}
