//go:build linux

package leftover

import (
	"slices"
	"sync"
)

// List is the folders that wait on one host. The zero List is empty.
type List struct {
	mu      sync.Mutex
	folders []Folder
}

func (l *List) Add(f Folder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.folders = append(l.folders, f)
}

// Forget leaves the folder as it is on the disk.
func (l *List) Forget(f Folder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.folders = slices.DeleteFunc(l.folders, func(listed Folder) bool { return listed.Dir == f.Dir })
}

func (l *List) All() []Folder {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.folders)
}

// Of returns those of one session.
func (l *List) Of(tenant, id string) []Folder {
	return slices.DeleteFunc(l.All(), func(f Folder) bool { return f.Tenant != tenant || f.ID != id })
}
