//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/fsnotify/fsnotify"

	"github.com/berth-sh/berth/protocol"
)

// watchProgram is the name under which the agent starts itself to watch files.
// As a process, a watch is logged, paced and resumed like any other output.
const watchProgram = "berth-watch"

// planWatch needs the agent's lock.
func (a *Agent) planWatch(l *launch, request protocol.Watch) error {
	path := resolveAgainst(a.defaults.Workdir, request.Path)
	_, exportable := allowLists(a.rules.Files)
	return explainFile(path, a.system.As(l.User, func() error {
		h, err := resolveIn(exportable, path)
		if err != nil {
			return err
		}
		l.Path = "/proc/self/exe"
		l.Argv = []string{watchProgram, h.real, strconv.FormatBool(request.Recursive)}
		return h.Close()
	}))
}

// WatchIfAsked does not return if this process was started as a watch. A program with an agent calls it first.
func WatchIfAsked() {
	if len(os.Args) == 3 && os.Args[0] == watchProgram {
		fmt.Fprintln(os.Stderr, "berth-agent:", watch(os.Args[1], os.Args[2] == "true", os.Stdout))
		os.Exit(1)
	}
}

var changeNames = []struct {
	op   fsnotify.Op
	name string
}{
	{fsnotify.Create, "create"}, {fsnotify.Write, "write"}, {fsnotify.Chmod, "chmod"},
	{fsnotify.Rename, "rename"}, {fsnotify.Remove, "remove"},
}

type watcher struct {
	*fsnotify.Watcher
	lines *json.Encoder
}

// watch reports changes under path until it fails.
func watch(path string, recursive bool, to io.Writer) error {
	inner, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	w := watcher{inner, json.NewEncoder(to)}
	defer w.Close()
	err = w.Add(path)
	if err == nil && recursive {
		err = w.addTree(path, false)
	}
	err = errors.Join(err, w.report("ready", path))
	for err == nil {
		select {
		case event := <-w.Events:
			for _, change := range changeNames {
				if event.Has(change.op) {
					err = errors.Join(err, w.report(change.name, event.Name))
				}
			}
			if recursive && event.Has(fsnotify.Create) {
				err = errors.Join(err, w.addTree(event.Name, true))
			}
		case err = <-w.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				err = w.report("overflow", path)
			}
		}
	}
	return err
}

func (w watcher) report(op, path string) error {
	return w.lines.Encode(protocol.FileChange{Op: op, Path: path})
}

// addTree watches the folders under top. What a new folder got before its watch began is reported as created.
func (w watcher) addTree(top string, isNew bool) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && isNew && path != top {
			err = w.report("create", path)
		}
		if err == nil && entry.IsDir() {
			err = w.Add(path)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil
		}
		return err
	})
}
