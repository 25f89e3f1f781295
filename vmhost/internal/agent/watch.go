//go:build linux

package agent

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
)

// watchProgram is the name under which the agent starts itself to watch files.
// As a process, a watch is logged, paced and resumed like any other output.
const watchProgram = "berth-watch"

// maxBacklog is the bytes of events that may wait for a watch's reader.
const maxBacklog = 4 << 20

// planWatch needs the agent's lock.
func (a *Agent) planWatch(l *launch, request protocol.Watch) error {
	path := a.absolute(request.Path, l.User)
	_, exportable := allowLists(a.rules.Files)
	return explainFile(path, a.system.As(l.User, func() error {
		h, err := resolveIn(exportable, path)
		if err != nil {
			return err
		}
		defer h.Close()
		l.Path = "/proc/self/exe"
		l.Argv = []string{watchProgram, h.real, strconv.FormatBool(request.Recursive), request.PollWithin.String()}
		l.Argv = append(l.Argv, request.Ignore...)
		l.env["GOMAXPROCS"] = "1" // its threads count towards limits.processes
		_, err = ignoreRule(request.Ignore)
		return err
	}))
}

// WatchIfAsked does not return if this process was started as a watch. A program with an agent calls it first.
func WatchIfAsked() {
	if len(os.Args) >= 4 && os.Args[0] == watchProgram {
		request := protocol.Watch{Path: os.Args[1], Recursive: os.Args[2] == "true", Ignore: os.Args[4:]}
		_ = request.PollWithin.UnmarshalText([]byte(os.Args[3])) // planWatch wrote it
		fmt.Fprintln(os.Stderr, "berth-agent:", watch(request, os.Stdin, os.Stdout))
		os.Exit(1)
	}
}

// watch prints the changes at a real path until it fails.
func watch(request protocol.Watch, polls io.Reader, to io.Writer) error {
	ignored, err := ignoreRule(request.Ignore)
	if err != nil {
		return err
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("open inotify, within fs.inotify.max_user_instances: %w", err)
	}
	inotify := os.NewFile(uintptr(fd), "inotify")
	events := newBacklog(fd)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer inotify.Close()
	reading.Go(func() { events.fill(inotify) })

	tree := &watchTree{fd: fd, target: request.Path, recursive: request.Recursive, ignored: ignored}
	if request.PollWithin > 0 {
		polled := &polledWatch{tree: tree, events: events, out: to}
		return polled.run(polls, request.PollWithin.Std())
	}
	out := bufio.NewWriter(to)
	lines := json.NewEncoder(out)
	tree.report = func(op, path string) {
		_ = lines.Encode(protocol.FileChange{Op: op, Path: path}) // the flush fails too
	}
	for err = tree.begin(opReady); err == nil; {
		if err := out.Flush(); err != nil {
			return err
		}
		<-events.more
		err = events.drainInto(tree)
	}
	_ = out.Flush() // the reason for the end matters more
	return err
}

// backlog holds events while the reader is slow. The kernel would, but gVisor's queue has no end.
type backlog struct {
	fd   int
	more chan struct{}

	mu      sync.Mutex // held while the kernel is read, so that no event is between there and here
	buffer  []byte
	events  []byte
	dropped bool
	failure error
}

func newBacklog(fd int) *backlog {
	return &backlog{fd: fd, more: make(chan struct{}, 1), buffer: make([]byte, 64<<10)}
}

// fill collects events until inotify is closed.
func (b *backlog) fill(inotify *os.File) {
	raw, _ := inotify.SyscallConn() // fails only for nil
	_ = raw.Read(func(uintptr) bool { return b.collect() != nil })
}

// collect takes every event that the kernel has.
func (b *backlog) collect() error {
	for {
		b.mu.Lock()
		n, err := unix.Read(b.fd, b.buffer)
		if errors.Is(err, unix.EAGAIN) {
			b.mu.Unlock()
			return nil
		}
		b.events = append(b.events, b.buffer[:max(n, 0)]...)
		if b.dropped || len(b.events) > maxBacklog {
			b.events, b.dropped = nil, true
		}
		b.failure = err
		b.mu.Unlock()
		select {
		case b.more <- struct{}{}:
		default:
		}
		if err != nil || n == 0 {
			return err
		}
	}
}

func (b *backlog) drainInto(tree *watchTree) error {
	b.mu.Lock()
	events, dropped, failure := b.events, b.dropped, b.failure
	b.events, b.dropped = nil, false
	b.mu.Unlock()
	if dropped {
		return tree.begin(opOverflow)
	}
	for event := range fileEvents(events) {
		if err := tree.apply(event); err != nil {
			return err
		}
	}
	return failure
}

// ignoreRule lets the last glob that matches a path decide. One that starts with "!" takes the path back in.
func ignoreRule(texts []string) (func(path string, isFolder bool) bool, error) {
	globs := make([]filetree.Globs, len(texts))
	for i, text := range texts {
		var err error
		globs[i], err = filetree.ParseGlobs("watch.ignore", []string{strings.TrimPrefix(text, "!")})
		if err != nil {
			return nil, err
		}
	}
	return func(path string, isFolder bool) bool {
		for i, glob := range slices.Backward(globs) {
			if glob.Match(path, isFolder) {
				return !strings.HasPrefix(texts[i], "!")
			}
		}
		return false
	}, nil
}
