package checkpoint

import "time"

// stallShare is the inverse of the share of its time for which a guest may stand still for the sake of its files.
const stallShare = 50

// Schedule says when a running machine is next stored.
type Schedule struct {
	// Last is when it was last copied, or started. Stall is how long its guest stood still for that.
	Last  time.Time
	Stall time.Duration
}

// Need is what a machine has done since it was last copied, and how soon that is to be stored.
type Need struct {
	Wrote, Worked bool
	// Interval is for any work, and zero is never at all. Within is for written files, and zero is no sooner.
	Interval, Within time.Duration
}

// Due reports whether a checkpoint is to be taken now. It leaves a third of Within for the upload.
func (s Schedule) Due(now time.Time, need Need) bool {
	age := now.Sub(s.Last)
	switch {
	case need.Interval == 0:
		return false
	case age >= need.Interval:
		return need.Wrote || need.Worked
	}
	return need.Wrote && need.Within > 0 && age >= max(need.Within*2/3, stallShare*s.Stall)
}
