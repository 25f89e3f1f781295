package buildstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	// Past maxLogBytes, a log takes only its steps and, at the end, the last tailLines of output.
	maxLogBytes = 1 << 20
	tailLines   = 50
	// maxLineBytes is where a longer line is broken.
	maxLineBytes = 2 << 10
	// entryBytes is counted for each entry, beside its text.
	entryBytes = 64
)

func logKey(tenant, id string) string { return prefix(tenant) + id + "/log" }

// buildLog only grows at its end, so that an offset into it holds.
type buildLog struct {
	mu      sync.Mutex
	entries []protocol.BuildLogEntry
	bytes   int
	partial []byte // the start of a line
	tail    []protocol.BuildLogEntry
	omitted int // lines before the tail
}

func (l *buildLog) add(event protocol.BuildEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if event.Step != "" {
		l.endLine()
		l.entries = append(l.entries, protocol.BuildLogEntry{At: time.Now().UTC(), Step: event.Step})
	}
	for _, character := range event.Output {
		if character == '\n' || character == '\r' || len(l.partial)+utf8.UTFMax > maxLineBytes {
			l.endLine()
		}
		if character != '\n' && character != '\r' {
			l.partial = utf8.AppendRune(l.partial, character)
		}
	}
}

func (l *buildLog) endLine() {
	line := protocol.BuildLogEntry{At: time.Now().UTC(), Output: string(l.partial)}
	l.partial = l.partial[:0]
	if strings.TrimSpace(line.Output) == "" {
		return
	}
	l.bytes += len(line.Output) + entryBytes
	if l.bytes <= maxLogBytes {
		l.entries = append(l.entries, line)
		return
	}
	l.tail = append(l.tail, line)
	if len(l.tail) > tailLines {
		l.tail = l.tail[1:]
		l.omitted++
	}
}

func (l *buildLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLine()
	if l.omitted > 0 {
		notice := fmt.Sprintf("the log is full, so %d lines are left out; the last ones follow", l.omitted)
		l.entries = append(l.entries, protocol.BuildLogEntry{At: time.Now().UTC(), Step: notice})
	}
	l.entries = append(l.entries, l.tail...)
}

func (l *buildLog) all() []protocol.BuildLogEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries
}

func (r *run) storeLog(ctx context.Context) error {
	entries := r.log.all()
	if len(entries) == r.stored {
		return nil
	}
	plain, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	if err := r.put(ctx, r.tenant, logKey(r.tenant, r.id), plain); err != nil {
		return err
	}
	r.stored = len(entries)
	return nil
}

// ReadLog returns a build, and up to limit entries from offset on. The log is at least as new as the build.
func (s *Store) ReadLog(ctx context.Context, tenant, id string, offset, limit int) (protocol.BuildLog, error) {
	build, err := s.Get(ctx, tenant, id)
	page := protocol.BuildLog{Build: build, Entries: []protocol.BuildLogEntry{}}
	if err != nil {
		return page, err
	}
	plain, _, err := s.get(ctx, tenant, logKey(tenant, id))
	if errors.Is(err, bucket.ErrNotFound) {
		return page, nil
	}
	if err != nil {
		return page, err
	}
	if err := json.Unmarshal(plain, &page.Entries); err != nil {
		return page, err
	}
	rest := page.Entries[min(offset, len(page.Entries)):]
	page.Entries = rest[:min(limit, len(rest))]
	return page, nil
}
