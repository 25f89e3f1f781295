//go:build linux

// Package agent serves a vmhost from inside a guest: processes, files, watches, ports and the network.
// What depends on the kind of runtime is in the [Setup] that it is given.
package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Agent answers the requests of every link to one guest.
type Agent struct {
	// Fixed at construction.
	system       System
	defaults     guest.Defaults
	ownListeners int
	secrets      *secrets
	journal      *journal
	network      *network

	// reported is the latest status, from which the host that next restores the machine counts its usage.
	reported atomic.Pointer[guest.Status]
	// requested counts the programs and the changes of files that the host has asked for.
	requested atomic.Uint64
	// explaining guards the refusals of every process.
	explaining sync.Mutex
	shells     shells
	fileLocks  fileLocks

	mu        sync.Mutex
	processes map[guest.Key]*process
	rules     guest.Rules
	contexts  map[guest.Key]*codeContext
	spare     *codeContext // nil unless a kernel that the base has warmed waits for a context
}

// New returns an agent that serves the setup's sockets until their owner closes them.
func New(setup Setup) (*Agent, error) {
	secrets, err := openSecrets(setup.Secrets)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		system: setup.System, defaults: setup.Defaults,
		secrets: secrets, journal: openJournal(setup.Workspace),
		processes: map[guest.Key]*process{}, contexts: map[guest.Key]*codeContext{},
	}
	if !setup.InterceptedApart {
		a.ownListeners = len(setup.Intercepted)
	}
	a.network = startNetwork(setup, a.explainRefusal)
	return a, nil
}

// Close frees the agent's own files. No request may be under way.
func (a *Agent) Close() {
	_ = unix.Close(a.journal.fd)
	_ = a.secrets.root.Close()
}

// TuneRuntime suits Go's runtime to a process that is nothing but an agent.
func TuneRuntime() {
	// Every page that the agent dirties is stored at the next pause.
	debug.SetGCPercent(50)
	// Its goroutines only pass bytes to each other, and waking a second thread for that takes longer than doing it.
	runtime.GOMAXPROCS(1)
}

// Handle answers one request, for [guest.Serve]. It opens paths, starts programs and dials ports only
// from the calling goroutine, so a caller that locks it to a thread chooses the namespaces for those.
func (a *Agent) Handle(request guest.Request, stream *guest.Stream) {
	switch {
	case request.Follow != nil:
		a.follow(*request.Follow, stream)
	case request.File != nil || request.Export != nil || request.Import != nil || request.StepMounts != nil:
		transfer := guest.NewTransfer(stream, 0)
		defer transfer.Close()
		_ = transfer.SendReply(orRefusal(a.transfer(request, transfer))) // or the host reports it as interrupted
	case request.Egress != nil:
		a.network.use(stream)
	case request.Port != 0:
		servePort(request.Port, stream)
	default:
		_ = stream.SendJSON(guest.KindJSON, orRefusal(a.call(request))) // the host asks again on its next link
	}
}

// transfer answers the requests that have data, and returns their last reply.
func (a *Agent) transfer(request guest.Request, transfer *guest.Transfer) (guest.Reply, error) {
	if request.File != nil {
		return a.file(*request.File, transfer)
	}
	return guest.Reply{}, a.build(request, transfer)
}

// call answers the requests that are one reply and no stream.
func (a *Agent) call(request guest.Request) (guest.Reply, error) {
	switch {
	case request.Secrets != nil:
		return guest.Reply{}, a.secrets.replace(*request.Secrets, a.defaultAccount)
	case request.Processes > 0:
		return guest.Reply{}, a.system.LimitProcesses(request.Processes)
	case request.PreviewOrigin != "":
		publishPreviewOrigin(request.PreviewOrigin)
		return guest.Reply{}, nil
	case request.Changes != nil:
		return guest.Reply{Changes: a.journal.report()}, nil
	case request.Flush != nil:
		return guest.Reply{}, a.system.Flush()
	case request.Thawed != nil:
		return guest.Reply{}, a.system.Thawed(request.Thawed.Now)
	case request.Hello != nil:
		reply := guest.Reply{Version: guest.Version, Status: a.reported.Load()}
		return reply, a.hello(*request.Hello)
	case request.Status != nil:
		return a.status(*request.Status)
	case request.Start != nil:
		defer a.requested.Add(1)
		pid, err := a.start(*request.Start)
		return guest.Reply{PID: pid}, err
	case request.Signal != nil:
		return guest.Reply{}, a.signal(*request.Signal)
	case request.EndContext != 0:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.endContext(request.EndContext)
		return guest.Reply{}, nil
	case request.Settle != nil:
		// What a base leaves undone, each of its clones would do and store.
		a.system.Sync()
		a.measure()
		runtime.GC()
		return guest.Reply{}, nil
	}
	return guest.Reply{}, errors.New("this agent does not know that request")
}

func orRefusal(reply guest.Reply, err error) guest.Reply {
	if err == nil {
		return reply
	}
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return guest.Reply{Code: problem.Code, Detail: problem.Detail}
	}
	return guest.Reply{Code: protocol.ErrInternal, Detail: err.Error()}
}

func (a *Agent) hello(hello guest.Hello) error {
	a.mu.Lock()
	maps.DeleteFunc(a.processes, func(key guest.Key, p *process) bool {
		return p.ended() && !slices.Contains(hello.Live, key)
	})
	a.rules.NoRoot = a.rules.NoRoot || hello.Rules.NoRoot
	a.rules.Files = hello.Rules.Files
	if hello.Rules.NoRoot || hello.Rules.ReadOnlyRoot {
		a.endSpare() // it has rights that they take away
	}
	a.mu.Unlock()
	publishPreviewOrigin(hello.PreviewOrigin)
	err := a.system.Hello(hello) // even if it fails, a secret that was withdrawn must go
	// Root can fill or break the folder, and that must not keep a session from waking.
	if err := a.secrets.replace(hello.Secrets, a.defaultAccount); err != nil {
		fmt.Fprintln(os.Stderr, "berth-agent: write secrets:", err)
	}
	// Only a session has a limit.
	if hello.Processes > 0 {
		a.journal.begin(hello.Mounts)
	}
	a.pageInSpare()
	return err
}

func (a *Agent) status(clock guest.Clock) (guest.Reply, error) {
	if err := a.system.CorrectClock(clock.Now); err != nil {
		return guest.Reply{}, err
	}
	a.secrets.expire()
	a.journal.trim()
	return guest.Reply{Status: a.measure()}, nil
}

func (a *Agent) measure() *guest.Status {
	status := a.system.Usage()
	status.Memory, status.Cache = memoryInUse()
	status.Writes += a.requested.Load()
	status.Ports = listeningPorts(a.ownListeners)
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, p := range a.processes {
		if p.hasJob() {
			status.Jobs = append(status.Jobs, key)
		}
	}
	a.reported.Store(&status)
	return &status
}

func (a *Agent) process(key guest.Key) *process {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.processes[key]
}

func (a *Agent) signal(request guest.Signal) error {
	ended := protocol.ErrProcessEnded.Errorf("the process has ended")
	p := a.process(request.Key)
	if p == nil || p.ended() {
		return ended
	}
	err := unix.Kill(-p.foreground(), unix.SignalNum("SIG"+request.Name))
	if errors.Is(err, unix.ESRCH) {
		return ended
	}
	return err
}

func (a *Agent) defaultAccount() (guest.Account, error) { return a.system.Account(a.defaults.User) }

// allowedAccount looks up a user that the rules allow. The empty name is the image's own.
func (a *Agent) allowedAccount(name string, rules guest.Rules) (guest.Account, error) {
	const refusal = "the session was created with sudo set to false, so %s"
	name = cmp.Or(name, a.defaults.User)
	user, err := a.system.Account(name)
	switch {
	case err != nil:
		return user, err
	case rules.NoRoot && user.UID == 0:
		return user, protocol.ErrPermissionDenied.Errorf(refusal, "nothing runs as root")
	case rules.NoRoot && !user.Listed && name != a.defaults.User:
		const why = "a user must be in /etc/passwd, and keeps its own group"
		return user, protocol.ErrPermissionDenied.Errorf(refusal, why)
	}
	return user, nil
}
