//go:build linux

package agent

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// polled reads and writes a file that never blocks, without telling Go's scheduler. Telling it wakes a thread
// that then polls every 20 µs, and in a guest with one processor that costs more than the keystroke itself.
type polled struct {
	raw syscall.RawConn
	// lasting waits out an end of file, which a serial port reports while the host is away.
	lasting bool
}

func poll(file *os.File) polled {
	raw, _ := file.SyscallConn() // fails only for nil
	return polled{raw: raw}
}

func rawTransfer(call, fd uintptr, data []byte) (int, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		if errno == 0 {
			return int(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func (p polled) Read(buffer []byte) (n int, err error) {
	var errno syscall.Errno
	err = p.raw.Read(func(fd uintptr) bool {
		n, errno = rawTransfer(unix.SYS_READ, fd, buffer)
		return errno != unix.EAGAIN && (n > 0 || errno != 0 || !p.lasting)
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

func (p polled) Write(data []byte) (written int, err error) {
	var errno syscall.Errno
	err = p.raw.Write(func(fd uintptr) bool {
		for errno = 0; written < len(data) && errno == 0; {
			var n int
			if n, errno = rawTransfer(unix.SYS_WRITE, fd, data[written:]); n == 0 && errno == 0 {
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
