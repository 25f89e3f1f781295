//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"

	"github.com/fsnotify/fsnotify"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// watchProgram is the name under which the agent starts itself to watch files.
// As a process, a watch is logged, paced and resumed like any other output.
const watchProgram = "berth-watch"

func (l *launch) planWatch(request protocol.Watch, rules guest.Rules) error {
	path := inWorkspace(request.Path)
	_, exportable := zones(rules.Files)
	return explainFile(path, l.user.act(func() error {
		h, err := resolveIn(exportable, path)
		if err != nil {
			return err
		}
		l.program, l.argv = "/proc/self/exe", []string{watchProgram, h.real, strconv.FormatBool(request.Recursive)}
		return h.Close()
	}))
}

var changeNames = []struct {
	op   fsnotify.Op
	name string
}{{fsnotify.Create, "create"}, {fsnotify.Write, "write"}, {fsnotify.Chmod, "chmod"}, {fsnotify.Rename, "rename"}, {fsnotify.Remove, "remove"}}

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
	if err = w.Add(path); err == nil && recursive {
		err = w.addTree(path, false)
	}
	for err = errors.Join(err, w.report("ready", path)); err == nil; {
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
