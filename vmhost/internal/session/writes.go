//go:build linux

package session

import (
	"cmp"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// writes is what has been seen of a guest's writing to its files.
type writes struct {
	mark  uint64 // as of its last report
	known bool
	// Each is when the first write was seen that the bucket lacks, or that the pending checkpoint does too, or zero.
	unstoredSince, uncopiedSince time.Time
}

func (w *writes) observe(at time.Time, status guest.Status) {
	mark := cmp.Or(status.Writes, uint64(status.DiskWritten))
	if w.known && mark != w.mark {
		w.unstoredSince = cmp.Or(w.unstoredSince, at)
		w.uncopiedSince = cmp.Or(w.uncopiedSince, at)
	}
	w.mark, w.known = mark, true
}

func (w *writes) copied()      { w.uncopiedSince = time.Time{} }
func (w *writes) copyDropped() { w.uncopiedSince = w.unstoredSince }
func (w *writes) stored()      { w.unstoredSince = w.uncopiedSince }
