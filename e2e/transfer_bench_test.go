package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
)

// statusMiB reads a size from a process's status, such as VmRSS or its high-water mark VmHWM.
func statusMiB(b *testing.B, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	Must(b, err)
	kib, _ := strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]))
	return float64(kib) / 1024
}

// BenchmarkLargeFile sends 1 GiB through a separate gateway and vmhost, and reads it back.
func BenchmarkLargeFile(b *testing.B) {
	const size, mostGrowthMiB = 1 << 30, 64
	c := newCluster(b)
	s, gateway := c.Gateway(b)
	// A first run stores the template, whose freed memory would hide growth in the second.
	c.VMHost(b, "first").Interrupt(b)
	daemons := map[string]*Daemon{"gateway": gateway, "vmhost": c.VMHost(b, "second")}
	box := s.NewBox(b, NoCheckpoints()) // whose time and memory would count as the transfer's
	before := map[string]float64{}
	for name, d := range daemons {
		const resetHighWaterMark = "5"
		Must(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", d.Cmd.Process.Pid), []byte(resetHighWaterMark), 0))
		before[name] = statusMiB(b, d.Cmd.Process.Pid, "VmRSS")
	}
	sent, received := sha256.New(), sha256.New()
	up := rate(size, func() {
		content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
		Must(b, Failure(s.Client.WriteFile(b.Context(), box.ID, "large", content)))
	})
	down := rate(size, func() {
		file, err := s.Client.ReadFile(b.Context(), box.ID, "large")
		Must(b, err)
		Must(b, Failure(io.Copy(received, file)))
		Must(b, file.Close())
	})
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		b.Fatal("the file came back different")
	}
	measured := []figures.Figure{
		figures.Of("Upload of 1 GiB", "MiB/s", up), figures.Of("Download of 1 GiB", "MiB/s", down),
	}
	for _, name := range slices.Sorted(maps.Keys(daemons)) {
		growth := statusMiB(b, daemons[name].Cmd.Process.Pid, "VmHWM") - before[name]
		if growth >= mostGrowthMiB {
			b.Errorf("the %s grew by %.0f MiB", name, growth)
		}
		measured = append(measured,
			figures.Of("Growth of the "+name+" over 1 GiB each way", "MiB", []float64{growth}).Within(mostGrowthMiB))
	}
	record(b, measured...)
}
