// Package figures turns the samples of benchmarks into ratios, and those into a table and JSON.
package figures

import (
	"fmt"
	"math"
	"slices"
)

// Summary is what stays of the samples of one thing.
type Summary struct {
	Samples int     `json:"samples"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
}

// Summarise takes percentiles by nearest rank, so the p99 of fewer than 100 samples is the greatest.
// There must be a sample.
func Summarise(samples []float64) Summary {
	sorted := slices.Sorted(slices.Values(samples))
	rank := func(percent int) float64 { return sorted[(percent*len(sorted)+99)/100-1] }
	return Summary{len(sorted), rank(50), rank(99)}
}

// Interleave runs every side once in each round, and returns the samples of each side. Who goes first
// rotates, so that a drift of the computer's speed meets them all alike.
func Interleave(rounds int, sides ...func() []float64) [][]float64 {
	samples := make([][]float64, len(sides))
	for round := range rounds {
		for turn := range sides {
			side := (round + turn) % len(sides)
			samples[side] = append(samples[side], sides[side]()...)
		}
	}
	return samples
}

// Every returns a side that runs only in the first of each so many rounds, for one that is slow.
func Every(rounds int, side func() []float64) func() []float64 {
	round := -1
	return func() []float64 {
		round++
		if round%rounds != 0 {
			return nil
		}
		return side()
	}
}

// Figure is one measurement, and what it is held against.
type Figure struct {
	Name     string  `json:"name"`
	Unit     string  `json:"unit"`
	Measured Summary `json:"measured"`
	// Runtime is what ran the sessions.
	Runtime string `json:"runtime"`
	// Against names the peer or the floor, and Baseline is its measurement.
	Against  string  `json:"against,omitzero"`
	Baseline Summary `json:"baseline,omitzero"`
	// Result is what the target bounds: the ratio of the medians, unless the target says otherwise.
	Result float64 `json:"result,omitzero"`
	Target string  `json:"target,omitzero"`
	Met    *bool   `json:"met,omitzero"`

	result string // as people read it
}

// Of starts a figure. The unit is one such as "ms" or "MiB/s".
func Of(name, unit string, samples []float64) Figure {
	return Figure{Name: name, Unit: unit, Measured: Summarise(samples)}
}

// Versus adds the peer or the floor, measured in the same unit.
func (f Figure) Versus(against string, samples []float64) Figure {
	f.Against, f.Baseline = against, Summarise(samples)
	return f.ratio(f.Measured.P50, f.Baseline.P50)
}

// AtMost bounds the ratio of the medians from above.
func (f Figure) AtMost(ratio float64) Figure {
	return f.judge(f.Result <= ratio, "≤ "+number(ratio)+"×")
}

// AtLeast bounds the ratio of the medians from below.
func (f Figure) AtLeast(ratio float64) Figure {
	return f.judge(f.Result >= ratio, "≥ "+number(ratio)+"×")
}

// FasterByAtLeast bounds from below how many times the median goes into that of the baseline.
func (f Figure) FasterByAtLeast(ratio float64) Figure {
	f = f.ratio(f.Baseline.P50, f.Measured.P50)
	f.result += " faster"
	return f.AtLeast(ratio)
}

// TailAtMost bounds the ratio of the two p99s.
func (f Figure) TailAtMost(ratio float64) Figure {
	f = f.ratio(f.Measured.P99, f.Baseline.P99)
	return f.judge(f.Result <= ratio, "p99 ≤ "+number(ratio)+"×")
}

// ExceedsByAtMost bounds the difference of the medians.
func (f Figure) ExceedsByAtMost(difference float64) Figure {
	f.Result = f.Measured.P50 - f.Baseline.P50
	f.result = fmt.Sprintf("%+.1f %s", f.Result, f.Unit)
	return f.judge(f.Result <= difference, "≤ +"+number(difference)+" "+f.Unit)
}

// Within bounds the median itself.
func (f Figure) Within(limit float64) Figure {
	f.Result = f.Measured.P50
	return f.judge(f.Result <= limit, "≤ "+number(limit)+" "+f.Unit)
}

// ratio leaves a baseline of zero without a result that JSON could not hold, and with one that misses any bound from
// above.
func (f Figure) ratio(measured, baseline float64) Figure {
	if f.Result, f.result = math.MaxFloat64, ""; baseline != 0 {
		f.Result = measured / baseline
		f.result = number(f.Result) + "×"
	}
	return f
}

func (f Figure) judge(met bool, target string) Figure {
	f.Met, f.Target = &met, target
	return f
}

// number keeps three significant digits, and every digit before the point.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
