package envd

import (
	"context"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// selector names a process by its pid in the guest, or by its tag.
type selector struct {
	PID uint32 `json:"pid"`
	Tag string `json:"tag"`
}

// selection is a request that has nothing but a selector.
type selection struct {
	Process selector `json:"process"`
}

type processList struct {
	Processes []listedProcess `json:"processes"`
}

type listedProcess struct {
	Config program `json:"config"`
	PID    int     `json:"pid"`
	Tag    string  `json:"tag,omitempty"`
}

// isHidden reports whether a process has no pid that could be used, or is Berth's own.
func isHidden(p protocol.Process) bool {
	return p.GuestPID == 0 || p.Watch != nil || p.Status == protocol.StatusLost || !p.RestartAt.IsZero()
}

// listProcesses gives no variables, which may be secrets, and of which Berth keeps no record.
func listProcesses(ctx context.Context, c *call, _ *none) (*processList, error) {
	running, err := c.Caller.RunningProcesses(ctx, c.Session.ID)
	if err != nil {
		return nil, err
	}
	list := &processList{Processes: []listedProcess{}}
	for _, p := range slices.DeleteFunc(running, isHidden) {
		config := program{Cmd: "/bin/bash", Cwd: p.Cwd}
		if len(p.Argv) > 0 {
			config.Cmd, config.Args = p.Argv[0], p.Argv[1:]
		} else if p.Command != "" {
			config.Args = []string{"-c", p.Command}
		}
		list.Processes = append(list.Processes, listedProcess{Config: config, PID: p.GuestPID, Tag: p.Tag})
	}
	return list, nil
}

// find returns the latest process with a pid, which may have ended, or the latest with a tag that runs.
func (c *call) find(ctx context.Context, by selector) (*protocol.Process, error) {
	var candidates []protocol.Process
	var err error
	missing := protocol.ErrProcessNotFound.Errorf("the sandbox has no process with the pid %d", by.PID)
	if by.Tag == "" {
		candidates, err = c.Caller.ProcessesWithPID(ctx, c.Session.ID, int64(by.PID))
	} else {
		candidates, err = c.Caller.RunningProcesses(ctx, c.Session.ID)
		candidates = slices.DeleteFunc(candidates, func(p protocol.Process) bool { return p.Tag != by.Tag })
		missing = protocol.ErrProcessNotFound.Errorf("the sandbox has no process with the tag %.80q", by.Tag)
	}
	if err != nil {
		return nil, err
	}
	candidates = slices.DeleteFunc(candidates, isHidden)
	if len(candidates) == 0 {
		return nil, missing
	}
	// A service is older than the processes that had the pid of its latest run.
	if i := slices.IndexFunc(candidates, isRunning); i >= 0 && by.Tag == "" {
		return &candidates[i], nil
	}
	return &candidates[len(candidates)-1], nil
}

func isRunning(p protocol.Process) bool { return p.Status == protocol.StatusRunning }

func (c *call) findRunning(ctx context.Context, by selector) (*protocol.Process, error) {
	process, err := c.find(ctx, by)
	if err == nil && !isRunning(*process) {
		return nil, protocol.ErrProcessEnded.Errorf("the process with the pid %d has ended", process.GuestPID)
	}
	return process, err
}
