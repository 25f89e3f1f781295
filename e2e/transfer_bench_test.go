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
	"github.com/berth-sh/berth/protocol"
)

// statusMiB reads a size from a process's status, such as VmRSS or its high-water mark VmHWM.
func statusMiB(b *testing.B, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(b, err)
	kib, _ := strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]))
	return float64(kib) / 1024
}

// BenchmarkLargeFile sends 1 GiB through a separate gateway and vmhost, and reads it back.
func BenchmarkLargeFile(b *testing.B) {
	const size, mostGrowthMiB = 1 << 30, 64
	c := newCluster(b)
	s, gateway := c.gateway(b)
	// A first run stores the template, whose freed memory would hide growth in the second.
	c.vmhost(b, "first").interrupt(b)
	daemons := map[string]*daemon{"gateway": gateway, "vmhost": c.vmhost(b, "second")}
	box := s.newBox(b, protocol.CreateRequest{})
	before := map[string]float64{}
	for name, d := range daemons {
		const resetHighWaterMark = "5"
		must(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", d.cmd.Process.Pid), []byte(resetHighWaterMark), 0))
		before[name] = statusMiB(b, d.cmd.Process.Pid, "VmRSS")
	}
	sent, received := sha256.New(), sha256.New()
	up := rate(size, func() {
		content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
		must(b, failure(s.client.WriteFile(b.Context(), box.id, "large", content)))
	})
	down := rate(size, func() {
		file, err := s.client.ReadFile(b.Context(), box.id, "large")
		must(b, err)
		must(b, failure(io.Copy(received, file)))
		must(b, file.Close())
	})
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		b.Fatal("the file came back different")
	}
	measured := []figures.Figure{figures.Of("Upload of 1 GiB", "MiB/s", up), figures.Of("Download of 1 GiB", "MiB/s", down)}
	for _, name := range slices.Sorted(maps.Keys(daemons)) {
		growth := statusMiB(b, daemons[name].cmd.Process.Pid, "VmHWM") - before[name]
		if growth >= mostGrowthMiB {
			b.Errorf("the %s grew by %.0f MiB", name, growth)
		}
		measured = append(measured, figures.Of("Growth of the "+name+" over 1 GiB each way", "MiB", []float64{growth}).Within(mostGrowthMiB))
	}
	record(b, measured...)
}
