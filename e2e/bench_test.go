package e2e

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
)

// report collects the figures of this run's benchmarks.
var report figures.Report

// record adds figures to the report. A missed target fails nothing: only a wrong result does.
func record(b *testing.B, measured ...figures.Figure) {
	b.Helper()
	recordOn(b, Driver(), measured...)
}

func recordOn(b *testing.B, driver string, measured ...figures.Figure) {
	if b.Failed() {
		return
	}
	for _, figure := range measured {
		figure.Runtime = driver
		report.Figures = append(report.Figures, figure)
	}
}

// useMicroVM gives a benchmark of microVMs emulated QEMU, unless the run has named another of their drivers.
func useMicroVM(b *testing.B) {
	if Driver() == GVisor {
		UseDriver(b, EmulatedQEMU)
	}
}

// publishReport prints the table and writes the JSON, if any benchmark ran.
func publishReport() error {
	if report.Figures == nil {
		return nil
	}
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		report.CPU = string(model[1])
	}
	report.Cores = runtime.NumCPU()
	fmt.Printf("\n%s\nThe same is in e2e/artifacts/bench.json\n", report.Table())
	return report.Write("artifacts/bench.json")
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// timed returns one sample: the milliseconds that do takes.
func timed(do func()) []float64 {
	began := time.Now()
	do()
	return []float64{milliseconds(time.Since(began))}
}
