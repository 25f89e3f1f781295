package stream

import (
	"context"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// StoredLog describes a log whose bytes are a file of a snapshot.
type StoredLog struct {
	Start    int64     `json:"start"`
	End      int64     `json:"end"`
	Terminal *terminal `json:"terminal,omitempty"`
}

// Save adds the log to a snapshot as the named file. Nobody may be appending.
func (l *Log) Save(ctx context.Context, to *snapshot.Writer, name string) (StoredLog, error) {
	// With the screen up to date, a tab on the sleeping session fetches no output.
	if l.terminal != nil {
		if _, err := l.Screen(ctx); err != nil {
			return StoredLog{}, err
		}
	}
	l.mu.Lock()
	stored := StoredLog{Start: l.start, End: l.end}
	if l.terminal != nil {
		stored.Terminal = new(*l.terminal)
	}
	segments := make([]segment, len(l.segments))
	for i, s := range l.segments {
		segments[i] = *s
	}
	l.mu.Unlock()
	if len(segments) == 0 {
		return stored, nil
	}
	file := to.File(name, stored.End, nil)
	for i, s := range segments {
		if s.stored != nil {
			file.Keep(s.stored)
		} else if err := file.Write(stored.Start+int64(i)*segmentBytes, s.data); err != nil {
			return StoredLog{}, err
		}
	}
	return stored, nil
}

// Open returns the log that Save stored. It fetches bytes only when they are
// read, and takes no output before [Log.Reopen].
func (s StoredLog) Open(from *snapshot.Manifest, name string, retain int64) *Log {
	l := NewLog(nil, retain)
	l.start, l.end = s.Start, s.End
	if s.Terminal != nil {
		l.terminal = new(*s.Terminal)
		l.terminal.Stamps = slices.Clone(s.Terminal.Stamps)
	}
	for offset := s.Start; offset < s.End; offset += segmentBytes {
		l.segments = append(l.segments, &segment{stored: from.Piece(name, offset/segmentBytes)})
	}
	return l
}

// Reopen fetches the log's last segment, so that Append can go on from it.
func (l *Log) Reopen(ctx context.Context) error {
	_, err := l.bytesAt(ctx, l.End()-1)
	return err
}
