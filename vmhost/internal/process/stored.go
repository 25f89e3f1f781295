package process

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// storedList is the description of an output snapshot.
type storedList struct {
	LastKey   guest.Key       `json:"last_key"`
	Processes []storedProcess `json:"processes"`
	Shells    []string        `json:"shells,omitempty"`
	Contexts  []codeContext   `json:"contexts,omitempty"`
}

type storedProcess struct {
	Key    guest.Key           `json:"key"`
	Record protocol.Process    `json:"record"`
	Logs   [2]stream.StoredLog `json:"logs"`
	progress
}

// progress is the part of a process that changes as it runs, and is stored with it.
type progress struct {
	// Start is set until the agent has answered it. Being stored, it is sent
	// again after a pause, and the agent knows whether it has run.
	Start *guest.Start `json:"start,omitempty"`
	Input stream.Input `json:"input"`
	Acked [2]int64     `json:"acked"`
	// Covered is how much of what follows each log is the rest of a secret.
	Covered [2]int `json:"covered,omitzero"`
	// Heads has the start of each of a command's streams, for its result, in case the log trims that.
	Heads   [2][]byte       `json:"heads,omitzero"`
	Timeout time.Duration   `json:"timeout,omitempty"`
	Ran     time.Duration   `json:"ran,omitempty"`
	Ending  protocol.Status `json:"ending,omitempty"` // why it is being killed
	Pipe    pipe            `json:"pipe,omitzero"`
	Cell    cell            `json:"cell,omitzero"`

	// Service, until it has ended for good, is what each of its runs starts from. It has no secrets.
	Service *protocol.ProcessRequest `json:"service,omitempty"`
	// Run counts a service's runs on this machine, from zero, and Failures the short ones in a row.
	Run      int `json:"run,omitempty"`
	Failures int `json:"failures,omitempty"`
	// RanBefore is what Ran was when this run began.
	RanBefore time.Duration `json:"ran_before,omitempty"`
	// Origin is the offset in each log at which the agent's count for this run starts.
	Origin [2]int64 `json:"origin,omitzero"`
	// Adopting is set until the first output of a run that may have begun in the base, and lost its start there.
	Adopting [2]bool `json:"adopting,omitzero"`
}

func logFile(key guest.Key, index int) string { return fmt.Sprintf("%d.%s", key, Streams[index]) }

// Capture is a session's processes at one instant.
type Capture struct {
	list storedList
	logs [][2]stream.Capture
}

// Capture copies no output. It matches a machine that is frozen at any time while the link stays held or closed.
func (t *Table) Capture() *Capture {
	t.Lock.Lock()
	c := &Capture{list: storedList{LastKey: t.list.lastKey, Shells: slices.Clone(t.list.shells)}}
	for _, in := range t.list.contexts {
		c.list.Contexts = append(c.list.Contexts, *in)
	}
	processes := slices.Clone(t.list.processes)
	t.Lock.Unlock()
	for _, p := range processes {
		c.add(p)
	}
	return c
}

func (c *Capture) add(p *Process) {
	p.logging.Lock()
	defer p.logging.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := storedProcess{Key: p.key, Record: p.record, progress: p.progress}
	entry.Input.Writers = slices.Clone(entry.Input.Writers)
	if !p.followedAt.IsZero() {
		entry.Ran += time.Since(p.followedAt)
	}
	c.list.Processes = append(c.list.Processes, entry)
	c.logs = append(c.logs, [2]stream.Capture{p.logs[0].Capture(), p.logs[1].Capture()})
}

// Save commits the processes to the writer. It can be repeated.
func (c *Capture) Save(ctx context.Context, to *snapshot.Writer) (*snapshot.Manifest, error) {
	for n, logs := range c.logs {
		entry := &c.list.Processes[n]
		for i, log := range logs {
			var err error
			if entry.Logs[i], err = log.Save(ctx, to, logFile(entry.Key, i)); err != nil {
				return nil, fmt.Errorf("store the output of %s: %w", entry.Record.ID, err)
			}
		}
	}
	return to.Commit(c.list)
}

// Read returns the list that was saved in a manifest, or an empty one for nil. It is not yet the table's.
func (t *Table) Read(manifest *snapshot.Manifest, limits protocol.Limits) (*List, error) {
	if manifest == nil {
		return &List{}, nil
	}
	var stored storedList
	if err := manifest.ReadMeta(&stored); err != nil {
		return nil, err
	}
	list := &List{lastKey: stored.LastKey, shells: stored.Shells}
	for _, in := range stored.Contexts {
		list.contexts = append(list.contexts, &in)
	}
	for _, entry := range stored.Processes {
		if stored.Shells == nil && entry.Start == nil { // the first release stored none
			list.noteShell(entry.Record.Shell)
		}
		var logs [2]*stream.Log
		for i, log := range entry.Logs {
			logs[i] = log.Open(manifest, logFile(entry.Key, i), int64(limits.OutputBytes))
		}
		list.processes = append(list.processes, t.newProcess(entry.Key, entry.Record, entry.progress, logs))
	}
	return list, nil
}

// End ends the processes of a list that was just read, whose machine is gone.
func (l *List) End(status protocol.Status) {
	for _, p := range l.running() {
		p.end(status)
	}
}

// Reopen readies a list, which may be the table's own, for its machine to run again.
// If the machine goes back, the table's processes that came later stay listed, as lost if they were running.
func (t *Table) Reopen(ctx context.Context, list *List, limits protocol.Limits) error {
	t.Lock.Lock()
	if t.list != nil && t.list != list {
		list.lastKey = max(list.lastKey, t.list.lastKey)
		list.shells = slices.Clone(t.list.shells)
		for _, later := range t.list.contexts {
			if list.contextNamed(later.Name) == nil {
				list.contexts = append(list.contexts, later)
			}
		}
		for _, later := range t.list.processes {
			if list.find(later.record.ID) == nil {
				list.processes = append(list.processes, later.asLost())
			}
		}
	}
	list.bound(int64(limits.OutputBytes))
	live := list.live()
	t.Lock.Unlock()
	for _, p := range live {
		for _, log := range p.logs {
			if err := log.Reopen(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// asLost returns the process as it is without its machine. It needs the lock.
func (p *Process) asLost() *Process {
	if !p.running() {
		return p
	}
	lost := p.table.newProcess(p.key, p.record, p.progress, p.logs)
	lost.end(protocol.StatusLost)
	return lost
}
