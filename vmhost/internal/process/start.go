package process

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const (
	// maxRecordedCommand is how much of a command its record keeps.
	maxRecordedCommand = 4096
	commandTimeout     = 10 * time.Minute
	// firstIgnoringVersion is that of the first agent whose watches take an ignore list.
	firstIgnoringVersion = 2
	// firstPollingVersion is that of the first whose watches can be polled, and that can prefer a user's home.
	firstPollingVersion = 3
)

// Start returns the process with the request's id, which must be set, once it has started, and
// starts it if there is none. Only that wakes the session, and waits for a place among those that run.
// If ctx ends after it has one, the process may start all the same.
func (t *Table) Start(ctx context.Context, request protocol.ProcessRequest) (*Process, error) {
	return t.StartIf(ctx, request, func() error { return nil })
}

// StartIf is Start for a caller who may lose the right to it while it waits. An error of stillAllowed ends it.
func (t *Table) StartIf(
	ctx context.Context, request protocol.ProcessRequest, stillAllowed func() error,
) (*Process, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	p, added, err := t.findOrAdd(ctx, request, false)
	if errors.Is(err, errMustWait) {
		p, added, err = t.addInTurn(ctx, request, stillAllowed)
	}
	if errors.Is(err, protocol.ErrLimitExceeded) {
		// A start with the same id may have been further up the line.
		if twin, missing := t.Find(ctx, request.ID, request.Generation); missing == nil {
			p, err = twin, stillAllowed()
		}
	}
	if err != nil {
		return nil, err
	}
	err = p.awaitStart(ctx)
	if err == nil && added && request.Restart != "" {
		t.Guest.StoreServices(ctx)
	}
	return p, err
}

func (t *Table) findOrAdd(
	ctx context.Context, request protocol.ProcessRequest, isNext bool,
) (p *Process, added bool, err error) {
	for held := false; ; held = true {
		err := t.withList(ctx, request.Generation, func() (err error) {
			p = t.list.find(request.ID)
			state := t.Guest.State()
			if p != nil || !held || !state.Reachable {
				return nil
			}
			if err := checkFits(state, request); err != nil {
				return err
			}
			if t.mustWait(isNext) {
				return errMustWait
			}
			p, err = t.add(ctx, state, request)
			added = true
			return err
		})
		if err != nil || p != nil {
			return p, added, err
		}
		release, err := t.Guest.Hold(ctx)
		if err != nil {
			return nil, false, err
		}
		defer release()
	}
}

// checkFits refuses what the session's limits or its agent do not allow.
func checkFits(state State, request protocol.ProcessRequest) error {
	if most := cmp.Or(state.Record.Limits.CPUSeconds, policy.NoCeiling); request.CPUSeconds > most {
		return protocol.ErrLimitExceeded.Errorf("cpu_seconds may be at most %d in this session", most)
	}
	if request.Watch != nil && len(request.Watch.Ignore) > 0 && state.Conn.Link.AgentVersion < firstIgnoringVersion {
		return protocol.ErrRestartRequired.Errorf("the session's agent is too old for watch.ignore; restart it")
	}
	if (request.PreferHome || isPolled(request)) && state.Conn.Link.AgentVersion < firstPollingVersion {
		return guest.NeedsRestart("prefer_home and watch.poll_within")
	}
	return nil
}

// isPolled reports whether the request is for a watch that reads its input.
func isPolled(request protocol.ProcessRequest) bool {
	return request.Watch != nil && request.Watch.PollWithin > 0
}

func (p *Process) awaitStart(ctx context.Context) error {
	var refusal error
	err := p.table.await(ctx, func(State) bool {
		refusal = p.refusal
		return p.Start == nil
	})
	if err != nil {
		return err
	}
	return refusal
}

func (t *Table) add(ctx context.Context, state State, request protocol.ProcessRequest) (*Process, error) {
	key := t.list.lastKey + 1
	if err := state.Secrets.AddProcess(key, request.Secrets); err != nil {
		return nil, err
	}
	t.list.lastKey = key

	request.Background = request.Background || request.Watch != nil || request.Restart != ""
	request.Stdin = request.Stdin || isPolled(request)
	retain := int64(state.Record.Limits.OutputBytes)
	logs := [2]*stream.Log{stream.NewLog(request.PTY, retain), stream.NewLog(nil, retain)}
	p := t.newProcess(key, t.recordStart(ctx, request), firstProgress(key, state, request), logs)
	p.Start.ShellUsed = t.list.usedShell(request.Shell)
	p.openPipe(request.Pipe)
	p.span = t.Audit.Span(ctx, "guest process")
	t.list.processes = append(t.list.processes, p)
	t.list.bound(retain)
	state.Conn.Go(func() { p.follow(state.Conn) })
	return p, nil
}

func firstProgress(key guest.Key, state State, request protocol.ProcessRequest) progress {
	terminal := request.PTY != nil
	first := progress{
		Input: stream.Input{Closed: !terminal && !request.Stdin},
		Start: startOf(key, state, request),
	}
	if request.Restart != "" {
		request.Secrets = nil
		first.Service = &request
	}
	switch {
	case request.Timeout != nil:
		first.Timeout = request.Timeout.Std()
	case !terminal && !request.Background:
		first.Timeout = commandTimeout
	}
	return first
}

// startOf applies the session's variables and limits, as they are now, to a request.
func startOf(key guest.Key, state State, request protocol.ProcessRequest) *guest.Start {
	start := &guest.Start{
		Key: key, Command: request.Command, Argv: request.Argv, Cwd: request.Cwd, User: request.User,
		Stdin: request.Stdin, PTY: request.PTY, Watch: request.Watch, Shell: request.Shell,
		PreferHome: request.PreferHome,
		Env:        secrets.Merge(packages.Env(state.Record.Packages), state.Secrets.Set().Env, request.Env),
		OwnEnv:     slices.Sorted(maps.Keys(request.Env)),
	}
	seconds := request.CPUSeconds
	// A terminal lasts as long as its user likes, so only its own request bounds it.
	if most := state.Record.Limits.CPUSeconds; most > 0 && request.PTY == nil {
		seconds = min(cmp.Or(seconds, most), most)
	}
	start.CPU = time.Duration(seconds) * time.Second
	return start
}

// recordStart adds a start to the audit trail, and returns the process's first record. Both have secrets masked.
func (t *Table) recordStart(ctx context.Context, request protocol.ProcessRequest) protocol.Process {
	command := t.Audit.Mask(request.Command)
	argv := slices.Clone(request.Argv)
	for i, argument := range argv {
		argv[i] = t.Audit.Mask(argument)
	}
	event := protocol.AuditEvent{
		Kind: protocol.AuditStarted, Process: request.ID, Command: command + strings.Join(argv, " "),
	}
	if request.PTY != nil {
		event.Detail = "terminal"
	}
	record := protocol.Process{
		ID: request.ID, Status: protocol.StatusRunning, StartedAt: time.Now().UTC(),
		Background: request.Background, Shell: request.Shell, Watch: request.Watch, Restart: request.Restart,
		Cwd: t.Audit.Mask(request.Cwd), Tag: t.Audit.Mask(request.Tag),
	}
	record.Command, record.Argv = abbreviate(command, argv)
	t.Audit.Record(ctx, event)
	return record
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
func (p *Process) started(pid int, refusal error) {
	t := p.table
	p.mu.Change(func() {
		if p.isCell() {
			p.cellStarted(refusal)
			return
		}
		p.Start = nil
		p.refusal = refusal
		if refusal == nil {
			p.record.GuestPID = pid
			t.list.noteShell(p.record.Shell)
			return
		}
		p.Service = nil
		p.end(protocol.StatusLost)
		p.endSpan()
		t.list.remove(p)
		code := protocol.AsProblem(refusal).Code
		t.Audit.RecordOwn(protocol.AuditEvent{Kind: protocol.AuditEnded, Process: p.record.ID, Code: code})
		t.Tidy()
	})
}
