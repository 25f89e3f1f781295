package envd

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// A watcher is a watch that is polled. Its id is that of its process, which holds the changes.
const (
	// watcherLife is how long one lasts after its last poll.
	watcherLife = time.Hour
	// entriesTag marks one whose events have entries.
	entriesTag = "e2b-entries"
)

type watcherID struct {
	ID string `json:"watcherId"`
}

type eventList struct {
	Events []*fileEvent `json:"events"`
}

// createWatcher returns once the watch sees every change.
func createWatcher(ctx context.Context, c *call, in *watchRequest) (*watcherID, error) {
	request, err := c.watchProcess(ctx, in)
	if err != nil {
		return nil, err
	}
	request.ID = "watcher-" + strings.ToLower(rand.Text())
	request.Watch.PollWithin = protocol.Duration(watcherLife)
	if in.IncludeEntry {
		request.Tag = entriesTag
	}
	process, err := c.Caller.StartProcess(ctx, c.Session.ID, request)
	if err != nil {
		return nil, err
	}
	_, err = c.Caller.PollWatch(ctx, c.Session.ID, process)
	if errors.Is(err, protocol.ErrProcessEnded) {
		return nil, c.explainEnd(ctx, process)
	}
	return &watcherID{process.ID}, err
}

func (c *call) explainEnd(ctx context.Context, watch *protocol.Process) error {
	result, err := c.Caller.Wait(ctx, c.Session.ID, watch.ID, maxChangeBytes)
	if err != nil {
		return err
	}
	return watchEnded(result.Stderr)
}

func (c *call) findWatcher(ctx context.Context, id string) (*protocol.Process, error) {
	missing := protocol.ErrProcessNotFound.Errorf(
		"the sandbox has no watcher %.80q; one ends when it is not polled for %s", id, watcherLife)
	if !protocol.ValidName(id) {
		return nil, missing
	}
	process, err := c.Caller.Process(ctx, c.Session.ID, id)
	if err != nil {
		return nil, err
	}
	if !isRunning(*process) || process.Watch == nil || process.Watch.PollWithin == 0 {
		return nil, missing
	}
	return process, nil
}

// pollWatcher returns every change since the last poll.
func pollWatcher(ctx context.Context, c *call, in *watcherID) (*eventList, error) {
	process, err := c.findWatcher(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	polled, err := c.Caller.PollWatch(ctx, c.Session.ID, process)
	if err != nil {
		return nil, err
	}
	events, err := c.eventsOf(ctx, polled.Path, polled.Changes, process.Tag == entriesTag)
	return &eventList{events}, err
}

func removeWatcher(ctx context.Context, c *call, in *watcherID) (*none, error) {
	process, err := c.findWatcher(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	_, err = c.Caller.KillProcess(ctx, c.Session.ID, process.ID)
	return &none{}, err
}
