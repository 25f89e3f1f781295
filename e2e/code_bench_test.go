package e2e

import (
	"testing"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// BenchmarkFirstCell times a cell as the first request to a new session of the template data, and as the fourth.
// A time is from the request to the last event.
func BenchmarkFirstCell(b *testing.B) {
	u := startDataUp(b)
	const frame = "import pandas as pd; frame = pd.DataFrame({'n': range(1000)}); "
	for _, cell := range []struct{ name, code, mime string }{
		{"a sum", "6 * 7", protocol.MIMEText},
		{"a table", frame + "frame.describe()", protocol.MIMEHTML},
		{"a chart", frame + "frame.plot();", protocol.MIMEPNG},
	} {
		run := func(box Box) []float64 {
			return timed(func() {
				results := box.Cell(b, Code{Code: cell.code}, protocol.CellOK).Results
				if len(results) != 1 || results[0].Text(cell.mime) == "" {
					b.Fatalf("%s came as %.200s", cell.name, results)
				}
			})
		}
		var first, later []float64
		for range roundsOr(15) {
			box := u.NewBox(b, protocol.CreateRequest{Template: "data"})
			first = append(first, run(box)...)
			run(box)
			run(box)
			later = append(later, run(box)...)
			remove(b, box)
		}
		figure := figures.Of("First cell on `data`: "+cell.name, "ms", first)
		record(b, figure.Versus("the same cell later", later).AtMost(2))
	}
}
