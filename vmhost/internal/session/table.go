//go:build linux

package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// table is a session's processes, oldest first. The session's lock guards it.
type table struct {
	processes []*Process
	lastKey   guest.Key
}

func (t *table) find(id string) *Process {
	for _, p := range t.processes {
		if p.record.ID == id {
			return p
		}
	}
	return nil
}

func (t *table) running() (running []*Process) {
	for _, p := range t.processes {
		if p.running() {
			running = append(running, p)
		}
	}
	return running
}

func (t *table) endAll(status protocol.Status) {
	for _, p := range t.running() {
		p.end(status)
	}
}

// bound keeps the table and its output within their limits: running streams
// share their allowance evenly, and the processes that ended first go first.
func (t *table) bound(retain int64) {
	running := t.running()
	for _, p := range running {
		for _, log := range p.logs {
			log.Retain(min(retain, runningOutput/int64(len(p.logs)*len(running))))
		}
	}
	ended := slices.DeleteFunc(slices.Clone(t.processes), (*Process).running)
	slices.SortStableFunc(ended, func(a, b *Process) int { return b.record.EndedAt.Compare(a.record.EndedAt) })
	var weight int64
	for i, p := range ended {
		for _, log := range p.logs {
			own := log.Weight()
			if weight += own; i > 0 && own > 0 && weight > endedOutput {
				log.Discard()
				p.Heads = [2][]byte{}
			}
		}
		if i >= maxEnded {
			t.processes = slices.DeleteFunc(t.processes, func(other *Process) bool { return other == p })
		}
	}
}

// storedTable is the description of an output snapshot.
type storedTable struct {
	LastKey   guest.Key       `json:"last_key"`
	Processes []storedProcess `json:"processes"`
}

type storedProcess struct {
	Key    guest.Key           `json:"key"`
	Record protocol.Process    `json:"record"`
	Logs   [2]stream.StoredLog `json:"logs"`
	progress
}

func logFile(key guest.Key, index int) string { return fmt.Sprintf("%d.%s", key, Streams[index]) }

// saveTable commits the processes to the writer. The session has no connection, so they hold still.
func (s *Session) saveTable(ctx context.Context, to *snapshot.Writer) (*snapshot.Manifest, error) {
	s.mu.Lock()
	stored := storedTable{LastKey: s.table.lastKey}
	processes := slices.Clone(s.table.processes)
	for _, p := range processes {
		entry := storedProcess{Key: p.key, Record: p.record, progress: p.progress}
		entry.Input.Writers = slices.Clone(entry.Input.Writers)
		stored.Processes = append(stored.Processes, entry)
	}
	s.mu.Unlock()
	for n, p := range processes {
		for i, log := range p.logs {
			var err error
			if stored.Processes[n].Logs[i], err = log.Save(ctx, to, logFile(p.key, i)); err != nil {
				return nil, fmt.Errorf("store the output of %s: %w", stored.Processes[n].Record.ID, err)
			}
		}
	}
	return to.Commit(stored)
}

func (s *Session) readTable(ref snapshot.Ref, limits protocol.Limits) (*table, error) {
	manifest, err := s.manifest(ref)
	if err != nil || manifest == nil {
		return &table{}, err
	}
	var stored storedTable
	if err := manifest.ReadMeta(&stored); err != nil {
		return nil, err
	}
	t := &table{lastKey: stored.LastKey}
	for _, entry := range stored.Processes {
		p := s.newProcess(entry.Key, entry.Record, entry.progress)
		for i, log := range entry.Logs {
			p.logs[i] = log.Open(manifest, logFile(entry.Key, i), int64(limits.OutputBytes))
		}
		p.terminal = p.logs[0].Size() != nil
		t.processes = append(t.processes, p)
	}
	return t, nil
}

// loadTable reads the processes of a stored session, once.
func (s *Session) loadTable() error {
	if s.table != nil {
		return nil
	}
	if s.record.Purged {
		return protocol.ErrSessionDeleted.Errorf("the session was deleted, and its output is no longer retained")
	}
	t, err := s.readTable(s.record.Output, s.record.Limits)
	if err != nil {
		// Another host may have paused the session since, and deleted this output.
		return cmp.Or(s.refreshOutput(), err)
	}
	switch s.record.State {
	case protocol.StateCrashed:
		t.endAll(protocol.StatusLost)
	case protocol.StateTerminated:
		t.endAll(protocol.StatusKilled)
	}
	s.change(func() { s.table = t })
	return nil
}

func (s *Session) refreshOutput() error {
	before := s.record.Output
	if err := s.refresh(); err != nil || s.record.Output == before {
		return err
	}
	return errStale
}

// withTable runs use under the lock, with the processes loaded.
func (s *Session) withTable(ctx context.Context, use func(*table) error) error {
	for {
		s.mu.Lock()
		if s.table != nil {
			defer s.mu.Unlock()
			return use(s.table)
		}
		s.mu.Unlock()
		if err := s.do(ctx, s.loadTable); err != nil {
			return err
		}
	}
}

// tableToResume returns the processes that the machine stored with the output
// stored has, ready for more. If it goes back, those that came later stay listed.
func (s *Session) tableToResume(stored snapshot.Ref, goesBack bool) (*table, error) {
	if err := s.loadTable(); err != nil {
		return nil, err
	}
	t := s.table
	if goesBack {
		var err error
		if t, err = s.readTable(stored, s.record.Limits); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	if goesBack {
		t.lastKey = max(t.lastKey, s.table.lastKey)
		for _, later := range s.table.processes {
			if t.find(later.record.ID) == nil {
				t.processes = append(t.processes, later.asLost())
			}
		}
	}
	t.bound(int64(s.record.Limits.OutputBytes))
	s.mu.Unlock()
	return t, s.reopen(t)
}

// reopen readies the logs of running processes for more output.
func (s *Session) reopen(t *table) error {
	s.mu.Lock()
	running := t.running()
	s.mu.Unlock()
	for _, p := range running {
		for _, log := range p.logs {
			if err := log.Reopen(s.host.ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// endAll ends the processes of a machine that is gone. It needs the session's lock.
func (s *Session) endAll(status protocol.Status) {
	for _, p := range s.table.running() {
		p.end(status)
		p.noteEnd()
	}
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
}
