package envd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/protocol"
)

// maxChangeBytes bounds a line of a watch's output: a path of which each byte is escaped.
const maxChangeBytes = 16 * protocol.MaxPathBytes

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
	// AllowNetworkMounts lifts a refusal that Berth does not make. Its volumes are watched as any folder is.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

// watchMessage is one of a stream. It has one field set.
type watchMessage struct {
	Start      *none      `json:"start,omitempty"`
	Filesystem *fileEvent `json:"filesystem,omitempty"`
	Keepalive  *none      `json:"keepalive,omitempty"`
}

type fileEvent struct {
	// Name starts from the watched folder.
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

var eventTypes = map[string]string{
	"create": "EVENT_TYPE_CREATE", "write": "EVENT_TYPE_WRITE", "chmod": "EVENT_TYPE_CHMOD",
	"remove": "EVENT_TYPE_REMOVE", "rename": "EVENT_TYPE_RENAME",
}

// watchProcess returns the process that watches what in asks for, which must be a folder.
func (c *call) watchProcess(ctx context.Context, in *watchRequest) (protocol.ProcessRequest, error) {
	folder, err := c.files().Stat(ctx, orHome(in.Path))
	if err != nil {
		return protocol.ProcessRequest{}, err
	}
	if entryOf(folder).Type != typeFolder {
		return protocol.ProcessRequest{}, protocol.ErrNotAFolder.Errorf("%q is not a folder", folder.Path)
	}
	watch := &protocol.Watch{Path: folder.Path, Recursive: in.Recursive}
	request := protocol.ProcessRequest{Watch: watch, User: c.user, Cwd: "/"}
	if c.Session.Sudo { // no permission is in the way, as in any other call on files
		request.User = "root"
	}
	return request, nil
}

// watch sends the changes in a folder until the client goes, which ends the process that is piped to it.
func watch(ctx context.Context, c *call, in *watchRequest, send func(*watchMessage) error) error {
	request, err := c.watchProcess(ctx, in)
	if err != nil {
		return err
	}
	request.Pipe = &protocol.Pipe{Writer: rand.Text()}
	attachment, err := c.Caller.StartAttached(ctx, c.Session.ID, request)
	if err != nil {
		return err
	}
	defer attachment.Close()
	w := &watchStream{call: c, withEntries: in.IncludeEntry, send: send}
	_, err = c.follow(ctx, attachment, func(event backend.Event) error { return w.take(ctx, event) })
	if err != nil {
		return err
	}
	return watchEnded(string(w.complaint))
}

func watchEnded(stderr string) error {
	return protocol.ErrConflict.Errorf("the watch has ended: %.500q", strings.TrimSpace(stderr))
}

// watchStream turns a watch's output into messages.
type watchStream struct {
	call        *call
	withEntries bool
	send        func(*watchMessage) error

	folder    string // empty until the watch is ready
	partial   []byte // the start of a line
	complaint []byte // the start of stderr
}

func (w *watchStream) take(ctx context.Context, event backend.Event) error {
	switch {
	case event.Data == nil && w.folder == "": // the first message must be the start
		return nil
	case event.Data == nil:
		return w.send(&watchMessage{Keepalive: &none{}})
	case event.Stream == protocol.Stderr:
		w.complaint = append(w.complaint, event.Data[:min(len(event.Data), maxChangeBytes-len(w.complaint))]...)
		return nil
	}
	changes, err := w.parse(event.Data)
	if err != nil {
		return err
	}
	if w.folder == "" && len(changes) > 0 {
		w.folder = changes[0].Path
		if err := w.send(&watchMessage{Start: &none{}}); err != nil {
			return err
		}
	}
	events, err := w.call.eventsOf(ctx, w.folder, changes, w.withEntries)
	for _, event := range events {
		if err := w.send(&watchMessage{Filesystem: event}); err != nil {
			return err
		}
	}
	return err
}

// parse returns the changes whose lines data completes.
func (w *watchStream) parse(data []byte) (changes []protocol.FileChange, _ error) {
	garbled := protocol.ErrConflict.Errorf("the sandbox's watch has written something that is no change")
	data = append(w.partial, data...)
	whole := bytes.LastIndexByte(data, '\n') + 1
	w.partial = bytes.Clone(data[whole:])
	if len(w.partial) > maxChangeBytes {
		return nil, garbled
	}
	for line := range bytes.Lines(data[:whole]) {
		var change protocol.FileChange
		if json.Unmarshal(line, &change) != nil {
			return nil, garbled
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// maxEntries is how many files are described for one batch of changes.
const maxEntries = 1000

// eventsOf returns the events of the changes in a folder, up to any that were missed.
func (c *call) eventsOf(
	ctx context.Context, folder string, changes []protocol.FileChange, withEntries bool,
) ([]*fileEvent, error) {
	events := []*fileEvent{}
	entries := map[string]*entry{}
	for _, change := range changes {
		if change.Op == "overflow" {
			return events, protocol.ErrOutputTrimmed.Errorf("changes came faster than they were read; some are lost")
		}
		if eventTypes[change.Op] == "" {
			continue
		}
		name := strings.TrimPrefix(strings.TrimPrefix(change.Path, folder), "/")
		event := &fileEvent{Name: cmp.Or(name, "."), Type: eventTypes[change.Op]}
		events = append(events, event)
		if !withEntries || change.Op == "remove" || change.Op == "rename" {
			continue
		}
		if _, known := entries[change.Path]; !known && len(entries) < maxEntries {
			entries[change.Path] = c.entryIfAny(ctx, change.Path)
		}
		event.Entry = entries[change.Path]
	}
	return events, nil
}

// entryIfAny returns nil for a file that has gone again, or cannot be described.
func (c *call) entryIfAny(ctx context.Context, path string) *entry {
	file, err := c.files().Stat(ctx, path)
	if err != nil {
		return nil
	}
	return entryOf(file)
}
