package figures

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Report is the figures of one run, with what they were measured on.
type Report struct {
	CPU   string `json:"cpu"`
	Cores int    `json:"cores"`
	// Platforms names the programs that ran machines, with their versions.
	Platforms []string `json:"platforms"`
	Figures   []Figure `json:"figures"`
}

// AddPlatform notes a platform once.
func (r *Report) AddPlatform(name string) {
	if !slices.Contains(r.Platforms, name) {
		r.Platforms = append(r.Platforms, name)
	}
}

// Table returns the report in Markdown.
func (r *Report) Table() string {
	var table strings.Builder
	fmt.Fprintf(&table, "%d cores of %s; %s\n\n", r.Cores, r.CPU, strings.Join(r.Platforms, "; "))
	table.WriteString("| What | Runtime | p50 / p99 | Against | p50 / p99 | Result | Target |\n")
	table.WriteString("|---|---|---|---|---|---|---|\n")
	for _, f := range r.Figures {
		target := f.Target
		if f.Met != nil && !*f.Met {
			target += " **missed**"
		}
		fmt.Fprintf(&table, "| %s | %s | %s | %s | %s | %s | %s |\n",
			f.Name, f.Runtime, f.Measured.in(f.Unit), f.Against, f.Baseline.in(f.Unit), f.result, target)
	}
	return table.String()
}

func (s Summary) in(unit string) string {
	switch s.Samples {
	case 0:
		return ""
	case 1:
		return number(s.P50) + " " + unit
	}
	return number(s.P50) + " / " + number(s.P99) + " " + unit
}

// Write saves the report as JSON.
func (r *Report) Write(path string) error {
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
