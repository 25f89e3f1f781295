//go:build linux

// Package agent is the first process of every guest. It mounts the root file
// system, runs terminals and commands for the vmhost, and reaps orphans.
package agent

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

type agent struct {
	children *reaper
	secrets  *secrets
	journal  *journal
	network  *network
	trust    trust
	// reported is the latest status, from which the host that next restores the machine counts its usage.
	reported atomic.Pointer[guest.Status]
	// explaining guards the notices of every process.
	explaining sync.Mutex

	mu        sync.Mutex
	processes map[guest.Key]*process
	rules     guest.Rules
	shells    map[shellName]*namedShell
}

// Run boots the guest and serves the host. It returns only on failure.
func Run() error {
	if len(os.Args) == 3 && os.Args[0] == watchProgram {
		return watch(os.Args[1], os.Args[2] == "true", os.Stdout)
	}
	if os.Getpid() != 1 {
		return errors.New("this program is the init process of a Berth guest, and runs nowhere else")
	}
	tuneRuntime()
	if err := boot(); err != nil {
		return fmt.Errorf("boot: %w", err)
	}
	secrets, err := mountSecrets()
	if err != nil {
		return fmt.Errorf("boot: %w", err)
	}
	a := &agent{children: startReaper(), secrets: secrets, journal: openJournal(workspace), processes: map[guest.Key]*process{}, shells: map[shellName]*namedShell{}}
	a.trust.prepare()
	a.network = startNetwork(a.explain)
	return listen(a.handle)
}

func tuneRuntime() {
	// Every page that the agent dirties is stored at the next pause.
	debug.SetGCPercent(50)
	// Its goroutines only pass bytes to each other, and waking a second thread for that takes longer than doing it.
	runtime.GOMAXPROCS(1)
}

func (a *agent) handle(request guest.Request, stream *guest.Stream) {
	var reply guest.Reply
	var err error
	switch {
	case request.Follow != nil:
		a.follow(*request.Follow, stream)
		return
	case request.File != nil:
		a.file(*request.File, stream)
		return
	case request.Export != nil:
		a.export(*request.Export, stream)
		return
	case request.Outside != nil:
		a.network.use(stream)
		return
	case request.Port != 0:
		servePort(request.Port, stream)
		return
	case request.Secrets != nil:
		err = a.secrets.replace(*request.Secrets, defaultAccount)
	case request.Changes != nil:
		reply.Changes = a.journal.report()
	case request.Flush != nil:
		err = flush()
	case request.Hello != nil:
		reply.Version, reply.Status, err = guest.Version, a.reported.Load(), a.hello(*request.Hello)
	case request.Status != nil:
		reply.Status, err = a.status(*request.Status)
	case request.Start != nil:
		err = a.start(*request.Start)
	case request.Signal != nil:
		err = a.signal(*request.Signal)
	case request.Settle != nil:
		// What a base leaves undone, each of its clones would do and store.
		unix.Sync()
		a.measure()
		runtime.GC()
	default:
		err = errors.New("this agent does not know that request")
	}
	_ = stream.SendJSON(guest.KindJSON, orRefusal(reply, err)) // the host asks again on its next link
}

func orRefusal(reply guest.Reply, err error) guest.Reply {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return guest.Reply{Code: problem.Code, Detail: problem.Detail}
	} else if err != nil {
		return guest.Reply{Code: protocol.ErrInternal, Detail: err.Error()}
	}
	return reply
}

func (a *agent) process(key guest.Key) *process {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.processes[key]
}

func (a *agent) status(clock guest.Clock) (*guest.Status, error) {
	if err := correctClock(clock.Now); err != nil {
		return nil, err
	}
	a.secrets.expire()
	return a.measure(), nil
}

func (a *agent) measure() *guest.Status {
	status := &guest.Status{CPU: workload.cpu(), Ports: listeningPorts(len(a.network.attachments))}
	measureUsage(status)
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, p := range a.processes {
		if p.hasJob() {
			status.Jobs = append(status.Jobs, key)
		}
	}
	a.reported.Store(status)
	return status
}

func (a *agent) signal(request guest.Signal) error {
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
