//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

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
		fmt.Fprintln(os.Stderr, "berth-agent:", watch(os.Args[1], os.Args[2] == "true"))
		os.Exit(1)
	}
}

// reportedOps are in the order in which those of one event are reported.
var reportedOps = []fsnotify.Op{fsnotify.Create, fsnotify.Write, fsnotify.Chmod, fsnotify.Rename, fsnotify.Remove}

// watch prints the changes under path until it fails.
func watch(path string, recursive bool) error {
	w, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer w.Close()
	err = w.Add(path)
	if err == nil && recursive {
		err = addTree(w, path, false)
	}
	err = errors.Join(err, printChange("ready", path))
	for err == nil {
		select {
		case event := <-w.Events:
			for _, op := range reportedOps {
				if event.Has(op) {
					err = errors.Join(err, printChange(strings.ToLower(op.String()), event.Name))
				}
			}
			if recursive && event.Has(fsnotify.Create) {
				err = errors.Join(err, addTree(w, event.Name, true))
			}
		case err = <-w.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				err = printChange("overflow", path)
			}
		}
	}
	return err
}

func printChange(op, path string) error {
	return json.NewEncoder(os.Stdout).Encode(protocol.FileChange{Op: op, Path: path})
}

// addTree watches the folders under top. What a new folder got before its watch began is reported as created.
func addTree(w *fsnotify.Watcher, top string, isNew bool) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && isNew && path != top {
			err = printChange("create", path)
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
