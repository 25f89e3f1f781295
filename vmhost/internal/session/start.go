//go:build linux

package session

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// maxRecordedCommand is how much of a command its record keeps.
const maxRecordedCommand = 4096

// Start returns the process with the request's id, which must be set, once it has started, and
// starts it if there is none. Only that wakes the session. If ctx ends first,
// the process may start all the same.
func (s *Session) Start(ctx context.Context, request protocol.ProcessRequest) (*Process, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	var p *Process
	var held bool
	for {
		err := s.withTable(ctx, func(t *table) (err error) {
			if err := s.checkGeneration(request.Generation); err != nil {
				return err
			}
			if p = t.find(request.ID); p == nil && held && s.reachable() {
				p, err = s.add(t, request, callerOf(ctx))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if p != nil {
			break
		}
		release, err := s.hold(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
		held = true
	}
	var refusal error
	err := p.await(ctx, func() bool {
		refusal = p.refusal
		return p.Start == nil
	})
	if err != nil {
		return nil, err
	}
	return p, refusal
}

func (s *Session) add(t *table, request protocol.ProcessRequest, by caller) (*Process, error) {
	if len(t.running()) >= maxRunning {
		return nil, protocol.ErrLimitExceeded.Errorf("the session already runs %d terminals and commands", maxRunning)
	}
	if most := cmp.Or(s.record.Limits.CPUSeconds, noCeiling); request.CPUSeconds > most {
		return nil, protocol.ErrLimitExceeded.Errorf("cpu_seconds may be at most %d in this session", most)
	}
	if len(request.Secrets) > 0 {
		next, err := s.private.withProcess(t.lastKey+1, acceptSecrets(request.Secrets, time.Now()))
		if err != nil {
			return nil, err
		}
		s.setPrivate(next)
	}
	t.lastKey++
	start := &guest.Start{
		Key: t.lastKey, Command: request.Command, Argv: request.Argv, Cwd: request.Cwd,
		Env: merged(packages.Env(s.record.Packages), s.private.Env, request.Env), OwnEnv: slices.Sorted(maps.Keys(request.Env)),
		User: request.User, Stdin: request.Stdin, PTY: request.PTY,
		Watch: request.Watch, Shell: request.Shell,
	}
	request.Background = request.Background || request.Watch != nil
	// A terminal lasts as long as its user likes, so only its own request bounds it.
	if cpuSeconds := request.CPUSeconds; request.PTY == nil || cpuSeconds > 0 {
		start.CPU = time.Duration(cmp.Or(cpuSeconds, s.record.Limits.CPUSeconds)) * time.Second
	}
	terminal := request.PTY != nil
	var usualTimeout protocol.Duration
	if !terminal && !request.Background {
		usualTimeout = protocol.Duration(commandTimeout)
	}
	record := protocol.Process{
		ID: request.ID, Status: protocol.StatusRunning, Background: request.Background, StartedAt: time.Now().UTC(),
		Shell: request.Shell, Watch: request.Watch,
	}
	argv := slices.Clone(request.Argv)
	for i, argument := range argv {
		argv[i] = s.Mask(argument)
	}
	command := s.Mask(request.Command)
	record.Command, record.Argv = abbreviate(command, argv)
	event := protocol.AuditEvent{Kind: protocol.AuditStarted, Process: record.ID, Command: command + strings.Join(argv, " ")}
	if terminal {
		event.Detail = "terminal"
	}
	s.note(by, event)
	p := s.newProcess(t.lastKey, record, progress{
		Start:   start,
		Input:   stream.Input{Closed: !terminal && !request.Stdin},
		Timeout: orDefault(request.Timeout, usualTimeout).Std(),
	})
	retain := int64(s.record.Limits.OutputBytes)
	p.terminal, p.logs = terminal, [2]*stream.Log{stream.NewLog(request.PTY, retain), stream.NewLog(nil, retain)}
	p.endSpan = by.span("guest process", s.id)
	t.processes = append(t.processes, p)
	t.bound(retain)
	c := s.conn
	c.workers.Go(func() { p.follow(c) })
	return p, nil
}

// abbreviate cuts a long command line short, marking the cut.
func abbreviate(command string, argv []string) (string, []string) {
	left := maxRecordedCommand
	cut := func(text string) string {
		if len(text) > left {
			text = strings.ToValidUTF8(text[:max(left, 0)], "") + "…"
		}
		left -= len(text) + 1
		return strings.Clone(text)
	}
	var kept []string
	for i := 0; i < len(argv) && left >= -1; i++ {
		kept = append(kept, cut(argv[i]))
	}
	return cut(command), kept
}

// started records the agent's answer. A process that it refused leaves the table, so its id is free again.
func (p *Process) started(refusal error) {
	s := p.session
	s.change(func() {
		p.Start = nil
		if p.refusal = refusal; refusal != nil {
			p.end(protocol.StatusLost)
			s.table.processes = slices.DeleteFunc(s.table.processes, func(other *Process) bool { return other == p })
			s.note(caller{}, protocol.AuditEvent{Kind: protocol.AuditEnded, Process: p.record.ID, Code: protocol.AsProblem(refusal).Code})
			s.forgetSecrets()
			p.leaveTrace()
		}
	})
}
