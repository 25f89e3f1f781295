//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// process is one terminal or command. It keeps the output that the host has
// not acknowledged, and the input that the program has not taken.
type process struct {
	// Fixed at construction.
	pid      int
	tree     Tree
	terminal *os.File // the master of its PTY, or nil
	stderr   *os.File // the reading end of that pipe, or nil
	isShell  bool
	window   int

	mu sync.Mutex
	// What send, collect and feed wait on. Where bytes flow, a change wakes only the one that it concerns.
	hasOutput, hasRoom, hasInput sync.Cond

	outputs    [2]streamBuffer
	input      streamBuffer
	inputAcked int64         // as the follower has been told
	closing    bool          // no input follows
	reaped     bool          // the program has ended, though output may be unread
	exit       *guest.Exit   // set once all output is in outputs
	follower   *guest.Stream // the one that may send

	refusals []string // the refusals that it has been told of; guarded by Agent.explaining
}

// runProcess ends the process's stderr with what afterExit returns.
func runProcess(request guest.Start, child Child, files stdio, afterExit func(exited bool) string) *process {
	p := &process{pid: child.PID, tree: child.Tree, stderr: files.outputs[1], window: guest.PipeWindow}
	p.hasOutput.L, p.hasRoom.L, p.hasInput.L = &p.mu, &p.mu, &p.mu
	if request.PTY != nil {
		p.terminal = files.input
		p.window = guest.TerminalWindow
		p.isShell = request.Command == "" && len(request.Argv) == 0
	}
	if files.input != nil {
		go p.feed(files.input)
	}
	var collectors sync.WaitGroup
	for i, file := range files.outputs {
		if file != nil {
			collectors.Go(func() { p.collect(&p.outputs[i], file) })
		}
	}
	go func() {
		status, outOfCPU := p.wait(child.Exited, request.CPU)
		exit := describeExit(status, p.tree)
		exit.OutOfCPU = outOfCPU && exit.Signal == "KILL"
		notice := afterExit(status.Exited())
		p.update(func() { p.reaped = true })
		// Background children may hold the streams open, so no end of file need come.
		for _, file := range files.outputs {
			_ = file.SetReadDeadline(time.Unix(1, 0))
		}
		collectors.Wait()
		p.update(func() {
			p.outputs[1].add([]byte(notice))
			p.exit = exit
		})
		closeAll(files.input)
		if p.terminal == nil {
			go discard(files.outputs[0])
			discard(files.outputs[1]) // that of a cell is nil, which only reports errors
		}
	}()
	return p
}

// wait returns the program's status, and kills its tree first if that uses more CPU than limit.
func (p *process) wait(exited <-chan syscall.WaitStatus, limit time.Duration) (_ syscall.WaitStatus, outOfCPU bool) {
	for limit > 0 {
		left := limit - p.tree.CPU()
		if left <= 0 {
			p.tree.Kill()
			return <-exited, true
		}
		select {
		case status := <-exited:
			return status, false
		case <-time.After(max(left/time.Duration(runtime.NumCPU()), 20*time.Millisecond)):
		}
	}
	return <-exited, false
}

func (p *process) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.hasOutput.Broadcast()
	p.hasRoom.Broadcast()
	p.hasInput.Broadcast()
}

func (p *process) ended() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.exit != nil
}

// collect reads one stream into its buffer, up to the last byte that the program wrote.
func (p *process) collect(into *streamBuffer, file *os.File) {
	from := Poll(file)
	// next keeps the n bytes that were read last, and returns the room for more once the window has some.
	next := func(n int) (room []byte, reaped bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		into.end += int64(n)
		if n > 0 {
			p.hasOutput.Broadcast()
		}
		for into.len() >= p.window && !p.reaped {
			p.hasRoom.Wait()
		}
		return into.room(), p.reaped
	}
	room, reaped := next(0)
	for widened := p.terminal != nil; !reaped; {
		n, err := from.Read(room)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return // EIO is a terminal's end of file
		}
		if n == blockSize && !widened {
			widened = true
			// A program that has much to say then takes turns with the agent less often.
			_ = withDescriptor(file, func(fd int) error {
				_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, guest.PipeWindow/2)
				return err // it is then only slower
			})
		}
		room, reaped = next(n)
	}
	// Take what the kernel holds, but do not chase a child that goes on writing.
	_ = withDescriptor(file, func(fd int) error {
		left := guest.TerminalWindow
		if p.terminal == nil {
			left, _ = unix.IoctlGetInt(fd, unix.TIOCINQ)
		}
		for left > 0 {
			n, err := unix.Read(fd, room[:min(left, len(room))])
			if n <= 0 {
				return err
			}
			room, _ = next(n)
			left -= n
		}
		return nil
	})
}

// discard keeps a pipe open for background children, which SIGPIPE would otherwise kill.
func discard(pipe *os.File) {
	_ = pipe.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, pipe)
	_ = pipe.Close()
}

// feed writes input to the program. What the program will no longer take is dropped.
func (p *process) feed(file *os.File) {
	to := Poll(file)
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		for p.input.len() == 0 && !p.closing && p.exit == nil {
			p.hasInput.Wait()
		}
		if p.input.len() == 0 {
			break
		}
		from := p.input.start
		data := p.input.from(from)
		p.mu.Unlock()
		_, _ = to.Write(data)
		p.mu.Lock()
		p.input.drop(from + int64(len(data)))
		if p.input.start-p.inputAcked >= guest.AckEvery {
			p.hasOutput.Broadcast()
		}
	}
	if p.terminal == nil {
		_ = file.Close()
	}
}

// foreground returns the process group that a signal should reach.
func (p *process) foreground() int {
	if p.terminal == nil {
		return p.pid
	}
	var group int
	err := withDescriptor(p.terminal, func(fd int) (err error) {
		group, err = unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		return err
	})
	if errors.Is(err, unix.ENOTTY) { // gVisor answers only the terminal's own processes
		group = foregroundInProc(p.pid)
	}
	if group <= 1 {
		return p.pid
	}
	return group
}

// foregroundInProc returns the foreground group of a process's terminal, or zero.
func foregroundInProc(pid int) int {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat") // it may have ended
	// The name before these may hold anything: state, parent, group, session, terminal, foreground group.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 6 {
		return 0
	}
	group, _ := strconv.Atoi(fields[5])
	return group
}

func (p *process) hasJob() bool {
	return p.terminal != nil && !p.ended() && (!p.isShell || p.foreground() != p.pid)
}

func describeExit(status syscall.WaitStatus, tree Tree) *guest.Exit {
	exit := &guest.Exit{Code: status.ExitStatus(), CPU: tree.CPU(), PeakMemory: tree.PeakMemory()}
	if status.Signaled() {
		exit.Signal = cmp.Or(strings.TrimPrefix(unix.SignalName(status.Signal()), "SIG"), "RT")
	}
	// A shell reports a child that the kernel killed as 128 plus the signal.
	killed := exit.Signal == "KILL" || exit.Code == 128+int(unix.SIGKILL)
	exit.OutOfMemory = killed && tree.OutOfMemory()
	return exit
}

// streamBuffer is the bytes of a stream from start to end. They lie in blocks that are used again,
// so that a flood is neither copied nor collected as garbage. The zero value is empty.
type streamBuffer struct {
	start, end int64
	blocks     []*block // the first holds start
}

// block is the bytes of a stream from a multiple of its size on.
type block [blockSize]byte

const blockSize = guest.BestData

var blockPool = sync.Pool{New: func() any { return new(block) }}

func (b *streamBuffer) len() int { return int(b.end - b.start) }

func (b *streamBuffer) index(offset int64) int { return int(offset/blockSize - b.start/blockSize) }

// room returns where the next bytes go. Its caller may fill it while others read and drop, and then moves end.
func (b *streamBuffer) room() []byte {
	if b.index(b.end) == len(b.blocks) {
		b.blocks = append(b.blocks, blockPool.Get().(*block))
	}
	return b.blocks[b.index(b.end)][b.end%blockSize:]
}

func (b *streamBuffer) add(data []byte) {
	for len(data) > 0 {
		n := copy(b.room(), data)
		b.end += int64(n)
		data = data[n:]
	}
}

// from returns some of the bytes at offset, which is in the buffer. They are valid until they are dropped.
func (b *streamBuffer) from(offset int64) []byte {
	data := b.blocks[b.index(offset)][offset%blockSize:]
	return data[:min(int64(len(data)), b.end-offset)]
}

// drop forgets the bytes before offset.
func (b *streamBuffer) drop(offset int64) {
	offset = max(b.start, min(offset, b.end))
	spent := b.index(offset)
	for _, block := range b.blocks[:spent] {
		blockPool.Put(block)
	}
	b.start = offset
	b.blocks = slices.Delete(b.blocks, 0, spent)
}
