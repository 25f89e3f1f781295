package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// What people start a machine for. Each makes its own input, with the shell alone where it can.
var (
	nodeChore    = chore{"node -e", `node -e 'console.log(6 * 7)'`, "42"}
	gitChore     = chore{"git status", `git init -q repo && cd repo && echo > new && git status --short`, "?? new"}
	compileChore = chore{
		"Compile and run C",
		`printf '#include <stdio.h>\nint main(void) { printf("%%d", 6 * 7); }' > a.c && gcc a.c && ./a.out`, "42",
	}
	pandasChore = chore{
		"pandas describes a CSV",
		`printf '%s\n' n {1..999} > a.csv && python3 -c 'import pandas; ` +
			`print(pandas.read_csv("a.csv").describe().n["mean"])'`, "500.0",
	}
)

// realWork is those by template.
var realWork = []struct {
	template string
	chores   []chore
}{
	{"default", []chore{nodeChore, gitChore, compileChore}},
	{"pandas", []chore{pandasChore}},
}

// pandasImage returns the path of an image as docker save writes it. It is made once, on the host, which takes
// a fraction of the time that an emulated guest needs to install pandas.
func pandasImage(b *testing.B) string {
	cache, err := os.UserCacheDir()
	Must(b, err)
	path := filepath.Join(cache, "berth-bench", "pandas.tar")
	if _, err := os.Stat(path); err != nil {
		servers.Require(b, "mmdebstrap")
		output, err := exec.CommandContext(b.Context(), "sh", "testdata/pandas_image.sh", path).CombinedOutput()
		if err != nil {
			b.Fatalf("make an image with pandas: %v: %s", err, output)
		}
	}
	return path
}

// buildPandas makes the template pandas of that image.
func buildPandas(b *testing.B, s *Site) {
	archive, err := os.Open(pandasImage(b))
	Must(b, err)
	defer archive.Close()
	options := client.BuildOptions{Image: archive}
	Must(b, Failure(s.Client.BuildTemplate(b.Context(), "pandas", protocol.Recipe{}, options)))
}

// bySteps is a figure for a start and a chore that took whole milliseconds together, of which the chore took command.
// What the host's steps leave of the start is the requests' way there and back.
func bySteps(work chore, source string, steps []protocol.Step, whole, command float64) figures.Figure {
	var parts []string
	rest := whole - command
	for _, step := range steps {
		parts, rest = append(parts, fmt.Sprintf("%s %.0f", step.Name, 1000*step.Seconds)), rest-1000*step.Seconds
	}
	name := fmt.Sprintf("%s, from %s (%s, requests %.0f, command %.0f)", work.name, source, strings.Join(parts, ", "),
		rest, command)
	return figures.Of(name, "ms", []float64{whole})
}

// BenchmarkRealWork times a request to its first result, once from each source of a microVM. The session
// from the bucket was paused before it had run anything. The boot is a bare one, which a template's chores share.
func BenchmarkRealWork(b *testing.B) {
	useMicroVM(b)
	data := b.TempDir()
	builder := startUp(b, data)
	buildPandas(b, builder.Site)
	builder.Interrupt(b)
	// The two need the same template, and a folder has one berth up.
	twin := b.TempDir()
	copySeedKey(b, filepath.Join(twin, "keys"))
	Must(b, os.CopyFS(filepath.Join(twin, "bucket"), os.DirFS(filepath.Join(data, "bucket"))))
	pooled, plain := startPooledUp(b, twin), startUp(b, data)

	for _, work := range realWork {
		request := protocol.CreateRequest{Template: work.template}
		// The first create of a template starts its pool.
		remove(b, pooled.NewBox(b, request))
		pooled.awaitRefill(b)
		first := plain.NewBox(b, request)
		base := bareBase(b, first)
		remove(b, first)
		boot, commands := afterBoot(b, base, work.chores...)
		for i, c := range work.chores {
			var session Box
			booted := fmt.Sprintf("from boot (boot %.0f, command %.0f)", boot, commands[i])
			measure := func(source string, start func()) {
				started, command := timed(start)[0], c.inSession(b, session)[0]
				record(b, bySteps(c, source, startup(b, session, source), started+command, command).Versus(booted,
					[]float64{boot + commands[i]}))
			}
			measure("pool", func() { session = pooled.NewBox(b, request) })
			remove(b, session)
			pooled.awaitRefill(b)
			measure("restore", func() { session = plain.NewBox(b, request) })
			remove(b, session)
			session = plain.NewBox(b, request)
			plain.Pause(b, session.ID)
			measure("bucket", func() { Must(b, Failure(plain.Client.ResumeSession(Bounded(b), session.ID))) })
			remove(b, session)
		}
	}
}
