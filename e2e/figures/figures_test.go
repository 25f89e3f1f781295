package figures

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	var descending []float64
	for n := 200; n > 0; n-- {
		descending = append(descending, float64(n))
	}
	for want, samples := range map[Summary][]float64{
		{200, 100, 198}: descending, {3, 2, 9}: {9, 1, 2}, {1, 7, 7}: {7},
	} {
		if got := Summarise(samples); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestSidesTakeTurnsAtGoingFirst(t *testing.T) {
	clock := 0.0
	side := func() []float64 {
		clock++
		return []float64{clock}
	}
	got := Interleave(3, side, side)
	if !slices.Equal(got[0], []float64{1, 4, 5}) || !slices.Equal(got[1], []float64{2, 3, 6}) {
		t.Errorf("got %v", got)
	}
}

func TestASlowSideSitsRoundsOut(t *testing.T) {
	round := 0.0
	count := func() []float64 {
		round++
		return nil
	}
	got := Interleave(5, count, Every(4, func() []float64 { return []float64{round} }))
	if !slices.Equal(got[1], []float64{1, 5}) {
		t.Errorf("it ran in the rounds %v", got[1])
	}
}

func TestReportSaysWhichTargetsAreMissed(t *testing.T) {
	echo := Of("echo", "ms", []float64{3, 3, 40}).Versus("peer", []float64{2, 2, 4})
	echo.Runtime = "gvisor"
	report := Report{CPU: "a CPU", Cores: 2, Figures: []Figure{
		echo.AtMost(1.5), echo.AtMost(1.4), echo.AtLeast(2), echo.TailAtMost(9), echo.ExceedsByAtMost(1),
		Of("size", "MB", []float64{1234.5}).Within(3), Of("work", "ms", []float64{1}).Versus("nothing", []float64{0}).
			AtMost(2),
		Of("build", "ms", []float64{2}).Versus("slow", []float64{14}).FasterByAtLeast(6),
		Of("build", "ms", []float64{2}).Versus("slow", []float64{10}).FasterByAtLeast(6),
	}}
	want := `| echo | gvisor | 3 / 40 ms | peer | 2 / 4 ms | 1.5× | ≤ 1.5× |
| echo | gvisor | 3 / 40 ms | peer | 2 / 4 ms | 1.5× | ≤ 1.4× **missed** |
| echo | gvisor | 3 / 40 ms | peer | 2 / 4 ms | 1.5× | ≥ 2× **missed** |
| echo | gvisor | 3 / 40 ms | peer | 2 / 4 ms | 10× | p99 ≤ 9× **missed** |
| echo | gvisor | 3 / 40 ms | peer | 2 / 4 ms | +1.0 ms | ≤ +1 ms |
| size |  | 1234 MB |  |  |  | ≤ 3 MB **missed** |
| work |  | 1 ms | nothing | 0 ms |  | ≤ 2× **missed** |
| build |  | 2 ms | slow | 14 ms | 7× faster | ≥ 6× |
| build |  | 2 ms | slow | 10 ms | 5× faster | ≥ 6× **missed** |
`
	if got := report.Table(); !strings.HasSuffix(got, want) {
		t.Errorf("the table is\n%s", got)
	}

	path := filepath.Join(t.TempDir(), "new", "bench.json")
	if err := report.Write(path); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	var read Report
	if err := json.Unmarshal(text, &read); err != nil || read.Figures[0].Result != 1.5 || *read.Figures[1].Met {
		t.Errorf("the JSON is %s: %v", text, err)
	}
}
