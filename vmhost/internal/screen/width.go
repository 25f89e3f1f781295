package screen

import "sort"

//go:generate sh -c "node testdata/xterm/widths.js | gofmt > width_table.go"

// A widthRun gives the width of the characters from first up to the next run.
type widthRun struct {
	first rune
	width uint8
}

var basicPlaneWidths = func() (widths [1 << 16]uint8) {
	for i := 0; int(widthRuns[i].first) < len(widths); i++ {
		for r := widthRuns[i].first; r < min(widthRuns[i+1].first, 1<<16); r++ {
			widths[r] = widthRuns[i].width
		}
	}
	return widths
}()

// runeWidth is the number of columns that xterm.js gives r under Unicode 11.
// Width libraries follow later versions, and would put text in other columns than the page.
func runeWidth(r rune) int {
	if int(r) < len(basicPlaneWidths) {
		return int(basicPlaneWidths[r])
	}
	next := sort.Search(len(widthRuns), func(i int) bool { return widthRuns[i].first > r })
	return int(widthRuns[next-1].width)
}
