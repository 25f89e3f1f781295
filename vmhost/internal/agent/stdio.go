//go:build linux

package agent

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// stdio is both ends of a process's standard streams. The agent's ends do not
// block, so they take deadlines; those that a process lacks are nil.
type stdio struct {
	child   [3]*os.File
	input   *os.File
	outputs [2]*os.File
}

func openStdio(request guest.Start, user guest.Account) (s stdio, err error) {
	if request.PTY != nil {
		err = s.openTerminal(*request.PTY)
	} else {
		err = s.openPipes(request.Stdin)
	}
	if err != nil {
		closeAll(s.child[0], s.child[1], s.child[2], s.input, s.outputs[0], s.outputs[1])
		return stdio{}, err
	}
	// The process may reopen its streams as /dev/stdout or /dev/tty.
	for _, file := range s.child {
		if file.Name() != os.DevNull {
			_ = file.Chown(int(user.UID), -1)
		}
	}
	return s, nil
}

func (s *stdio) openTerminal(size protocol.Size) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	s.child = [3]*os.File{slave, slave, slave}
	// Package pty leaves the master blocking; a duplicate can join the poller.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	s.input = os.NewFile(uintptr(fd), master.Name())
	s.outputs[0] = s.input
	if err != nil {
		return err
	}
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	if err := unix.IoctlSetTermios(fd, unix.TCSETS, modes); err != nil {
		return err
	}
	return resize(s.input, size)
}

func (s *stdio) openPipes(stdin bool) (err error) {
	if stdin {
		s.child[0], s.input, err = os.Pipe()
	} else {
		s.child[0], err = os.Open(os.DevNull)
	}
	for i := 0; i < len(s.outputs) && err == nil; i++ {
		s.outputs[i], s.child[i+1], err = os.Pipe()
	}
	return err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil and closed files only report an error
	}
}

// withDescriptor uses a file's descriptor without making it block, as File.Fd would.
func withDescriptor(file syscall.Conn, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	if err := raw.Control(func(fd uintptr) { useErr = use(int(fd)) }); err != nil {
		return err
	}
	return useErr
}

func resize(master *os.File, size protocol.Size) error {
	return withDescriptor(master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Cols), Row: uint16(size.Rows)})
	})
}

// Polled reads and writes a file that never blocks, without telling Go's scheduler. Telling it wakes a thread
// that then polls every 20 µs, and in a guest with one processor that costs more than the keystroke itself.
type Polled struct {
	raw syscall.RawConn
	// OutlastHost waits out an end of file or a broken pipe, which the link reports while the host is away.
	OutlastHost bool
}

// Poll wraps a file that is in non-blocking mode.
func Poll(file *os.File) Polled {
	raw, _ := file.SyscallConn() // fails only for nil
	return Polled{raw: raw}
}

func rawTransfer(call, fd uintptr, data []byte) (int, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func (p Polled) Read(buffer []byte) (n int, err error) {
	var errno syscall.Errno
	err = p.raw.Read(func(fd uintptr) bool {
		n, errno = rawTransfer(unix.SYS_READ, fd, buffer)
		return errno != unix.EAGAIN && (n > 0 || errno != 0 || !p.OutlastHost)
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (p Polled) Write(data []byte) (written int, err error) {
	var errno syscall.Errno
	err = p.raw.Write(func(fd uintptr) bool {
		for errno = 0; written < len(data) && errno == 0; {
			var n int
			n, errno = rawTransfer(unix.SYS_WRITE, fd, data[written:])
			if n == 0 && errno == 0 {
				errno = unix.EIO
			}
			written += n
		}
		return errno != unix.EAGAIN && (errno != unix.EPIPE || !p.OutlastHost)
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return written, err
}
