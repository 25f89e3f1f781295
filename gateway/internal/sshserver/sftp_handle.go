package sshserver

import (
	"fmt"
	"strings"

	"github.com/pkg/sftp"

	"github.com/berth-sh/berth/protocol"
)

const maxOpenFiles = 256

var errRemoved = protocol.ErrFileNotFound.Errorf("the file was removed while it was open")

// handle is a file or a folder that is open. It follows the renames that this client makes.
type handle struct {
	files *files
	alias string

	// Guarded by files.mu.
	name   string // empty once it has been removed
	upload *upload
}

// openHandle gives the request an alias in place of its path. Package sftp passes that on
// with each fstat and fsetstat, which could not otherwise be told from a stat and a setstat.
func (f *files) openHandle(r *sftp.Request) (*handle, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.handles) == maxOpenFiles {
		return nil, fmt.Errorf("SFTP may have %d files open", maxOpenFiles)
	}
	f.opened++
	h := &handle{files: f, alias: fmt.Sprint("/\x00", f.opened), name: r.Filepath}
	f.handles[h.alias] = h
	r.Filepath = h.alias
	return h, nil
}

func (h *handle) path() string {
	h.files.mu.Lock()
	defer h.files.mu.Unlock()
	return h.name
}

func (h *handle) Close() error {
	h.files.mu.Lock()
	defer h.files.mu.Unlock()
	delete(h.files.handles, h.alias)
	return nil
}

// resolve returns the path that a path or an alias stands for, and the upload to it, if there is one.
func (f *files) resolve(name string) (string, *upload) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if h := f.handles[name]; h != nil {
		return h.name, h.upload
	}
	for _, h := range f.handles {
		if h.name == name && h.upload != nil {
			return name, h.upload
		}
	}
	return name, nil
}

// moveHandles follows a file or a folder to its new name, which is empty if it was removed.
func (f *files) moveHandles(from, to string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.handles {
		moved := h.name == from || strings.HasPrefix(h.name, from+"/")
		switch {
		case moved && to != "":
			h.name = to + strings.TrimPrefix(h.name, from)
		case moved, h.name == to:
			h.name = ""
		}
	}
}
