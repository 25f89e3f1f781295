//go:build linux

package testruntime

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

const nameServer = "127.0.0.53"

// sandbox is a guest: its namespaces, its files, its agent and its processes.
type sandbox struct {
	// Fixed at construction.
	namespaces []*os.File
	files      fileSystem
	volumes    []fileSystem // in the order of the mounts
	all        *tree
	agent      *agent.Agent

	// Guarded by the lock of the instance that has the sandbox.
	port    *guest.Conns // nil until it is first dialled
	serving sync.WaitGroup
	stopped []int

	requests sync.RWMutex // read-locked by each that is under way

	mu    sync.Mutex
	owned []io.Closer
}

// newSandbox returns a guest whose files are those of the tar.
func newSandbox(ctx context.Context, spec runtime.Spec, files []byte) (*sandbox, error) {
	s := &sandbox{}
	if err := onNewThread(func() error { return s.setUp(ctx, spec, files) }); err != nil {
		s.closeOwned()
		return nil, fmt.Errorf("make a test guest: %w", err)
	}
	return s, nil
}

// setUp leaves the calling thread inside the guest.
func (s *sandbox) setUp(ctx context.Context, spec runtime.Spec, files []byte) error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS); err != nil {
		return err
	}
	for _, kind := range []string{"mnt", "net", "uts"} {
		namespace, err := s.holdNamespace(kind)
		if err != nil {
			return err
		}
		s.namespaces = append(s.namespaces, namespace)
	}
	s.all = newTree("mnt", s.namespaces[0])
	if err := s.mountRoot(ctx, spec, files); err != nil {
		return err
	}
	if err := raiseLoopback(); err != nil {
		return err
	}
	dns, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(nameServer), Port: 53})
	if err != nil {
		return err
	}
	s.own(dns)
	s.agent, err = agent.New(agent.Setup{
		System: system{sandbox: s}, Defaults: guest.BuiltIn(),
		Workspace: guest.Workspace, Secrets: guest.SecretsFolder, NameServer: dns,
	})
	return err
}

// holdNamespace keeps one of the calling thread's namespaces, and so its number, for as long as the sandbox.
func (s *sandbox) holdNamespace(kind string) (*os.File, error) {
	namespace, err := os.Open("/proc/thread-self/ns/" + kind)
	if err == nil {
		s.own(namespace)
	}
	return namespace, err
}

func (s *sandbox) own(c io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned = append(s.owned, c)
}

func (s *sandbox) closeOwned() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range slices.Backward(s.owned) {
		_ = c.Close()
	}
}

// dial returns the host's end of a new stream.
func (s *sandbox) dial() (net.Conn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var ends [2]net.Conn
	for i, fd := range pair {
		file := os.NewFile(uintptr(fd), "link")
		defer file.Close()
		if ends[i], err = net.FileConn(file); err != nil {
			return nil, err
		}
	}
	if s.port == nil {
		s.port = guest.NewConns()
		s.serving.Go(s.serve)
	}
	s.port.Switch(ends[0])
	return ends[1], nil
}

// serve returns once the port is closed, and every request has ended.
func (s *sandbox) serve() {
	var ended bool // guarded by s.requests
	_ = guest.Serve(s.port, func(request guest.Request, stream *guest.Stream) {
		s.requests.RLock()
		defer s.requests.RUnlock()
		if !ended {
			s.handle(request, stream)
		}
	})
	s.requests.Lock()
	defer s.requests.Unlock()
	ended = true
}

// handle gives the agent a thread inside the guest.
func (s *sandbox) handle(request guest.Request, stream *guest.Stream) {
	err := onNewThread(func() error {
		for _, namespace := range s.namespaces {
			if err := unix.Setns(int(namespace.Fd()), 0); err != nil {
				return err
			}
		}
		s.agent.Handle(request, stream)
		return nil
	})
	if err != nil {
		panic(fmt.Sprint("enter a test guest: ", err))
	}
}

// freeze leaves the agent running, with no stream to take requests from.
func (s *sandbox) freeze() { s.stopped = s.all.stop() }

// thaw lets children run before their parents, so that no shell sees its job stopped.
func (s *sandbox) thaw() {
	for _, pid := range slices.Backward(s.stopped) {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	s.stopped = nil
}

func (s *sandbox) destroy() {
	if s.port != nil {
		s.port.Close()
	}
	s.serving.Wait()
	s.all.Kill()
	s.agent.Close()
	s.closeOwned()
}
