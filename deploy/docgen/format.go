package docgen

import (
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// unit is a size that numbers are written in, with its names for one and for several.
type unit struct {
	size         int64
	one, several string
}

var (
	byteUnits = []unit{
		{1 << 30, " GiB", " GiB"},
		{1 << 20, " MiB", " MiB"},
		{1 << 10, " KiB", " KiB"},
		{1, " byte", " bytes"},
	}
	timeUnits = []unit{
		{int64(24 * time.Hour), " day", " days"},
		{int64(time.Hour), " hour", " hours"},
		{int64(time.Minute), " minute", " minutes"},
		{int64(time.Second), " s", " s"},
		{int64(time.Millisecond), " ms", " ms"},
		{1, " ns", " ns"},
	}
)

// inUnits writes a number in the greatest unit that divides it, so nothing is rounded.
func inUnits(n int64, units []unit) string {
	for n%units[0].size != 0 {
		units = units[1:]
	}
	if n == units[0].size {
		return "1" + units[0].one
	}
	return formatCount(n/units[0].size) + units[0].several
}

func formatCount(n int64) string    { return humanize.Comma(n) }
func formatBytes(n int64) string    { return inUnits(n, byteUnits) }
func formatDuration(n int64) string { return inUnits(n, timeUnits) }

// formatSettingDuration writes a duration as a settings file would have it: 5m, and not 5m0s.
func formatSettingDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
