//go:build linux

package agent

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
)

const (
	// maxRefusals is how many different refusals one process is told of.
	maxRefusals = 20
	// maxSearched bounds the descriptors that are looked at to find a socket's owner.
	maxSearched = 20_000
	// refusalTimeout is how long a line waits for room in a full pipe or terminal.
	refusalTimeout = time.Second
)

// explainRefusal writes a problem to the stderr of the process whose tree holds a socket.
// A program says only that a name is unknown, or that its connection was reset.
func (a *Agent) explainRefusal(client socket, err error) {
	problem, ok := errors.AsType[*protocol.Problem](err)
	if !ok {
		return
	}
	line := "berth: " + strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, problem.Detail)
	// One at a time, so that no client fails before a line that is also its own has been written.
	a.explaining.Lock()
	defer a.explaining.Unlock()
	a.mu.Lock()
	untold := slices.Collect(maps.Values(a.processes))
	a.mu.Unlock()
	untold = slices.DeleteFunc(untold, func(p *process) bool {
		return len(p.refusals) == maxRefusals || slices.Contains(p.refusals, line) || p.ended()
	})
	if len(untold) == 0 {
		return
	}
	links := client.links()
	budget := maxSearched
	for _, p := range untold {
		if len(links) > 0 && hasOpen(p.tree, links, &budget) {
			p.refusals = append(p.refusals, line)
			_ = p.writeStderr(line) // it may have ended meanwhile
			return
		}
	}
}

// hasOpen reports whether a member has one of the files open.
func hasOpen(tree Tree, links []string, budget *int) bool {
	// The newest is the likeliest.
	for _, pid := range slices.Backward(tree.Members()) {
		if *budget <= 0 {
			break
		}
		folder, err := os.Open("/proc/" + strconv.Itoa(pid) + "/fd")
		if err != nil {
			continue
		}
		names, _ := folder.Readdirnames(*budget)
		_ = folder.Close()
		*budget -= len(names)
		for _, name := range slices.Backward(names) {
			if target, _ := os.Readlink(folder.Name() + "/" + name); slices.Contains(links, target) {
				return true
			}
		}
	}
	return false
}

// writeStderr writes where the program itself would, so the line keeps its place among the program's own.
func (p *process) writeStderr(line string) error {
	const flags = unix.O_WRONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	var writer int
	err := withDescriptor(cmp.Or(p.terminal, p.stderr), func(fd int) (err error) {
		if p.terminal == nil {
			writer, err = unix.Open("/proc/self/fd/"+strconv.Itoa(fd), flags, 0)
			return err
		}
		const cooked = unix.OPOST | unix.ONLCR
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && modes.Oflag&cooked != cooked {
			line += "\r"
		}
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.TIOCGPTPEER, flags)
		if errno != 0 {
			return errno
		}
		writer = int(peer)
		return nil
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(writer), "stderr")
	defer file.Close()
	_ = file.SetWriteDeadline(time.Now().Add(refusalTimeout))
	_, err = file.WriteString(line + "\n")
	return err
}
