//go:build linux

package agent

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Polled reads and writes a file that never blocks, without telling Go's scheduler. Telling it wakes a thread
// that then polls every 20 µs, and in a guest with one processor that costs more than the keystroke itself.
type Polled struct {
	raw syscall.RawConn
	// OutlastEOF waits out an end of file, which a serial port reports while the host is away.
	OutlastEOF bool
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
		return errno != unix.EAGAIN && (n > 0 || errno != 0 || !p.OutlastEOF)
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
		return errno != unix.EAGAIN
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return written, err
}
