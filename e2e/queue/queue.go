// Package queue spreads the tests of one package over several processes. That
// suits tests which cannot use t.Parallel, since each needs its servers to itself.
//
// With -workers N, the test binary lists its own tests and starts N copies of
// itself. Each copy takes the next test when it has finished one.
package queue

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	workers = flag.Int("workers", 0, "run the tests in this many processes")
	limit   = flag.Duration("limit", 10*time.Minute, "with -workers, how long one test may take")
	serving = flag.Bool("worker", false, "run the tests that standard input names; -workers sets this")
	folder  = flag.String("folder", "", "the folder that workers share; -workers sets this")
)

// Folder returns a folder that all processes of this run share, and that goes when the run ends.
func Folder() string { return *folder }

// Run takes the place of m.Run in TestMain, and returns the exit code.
func Run(m *testing.M) int {
	flag.Parse()
	if *serving {
		return serve(m)
	}
	var err error
	if *folder, err = os.MkdirTemp("", "berth-tests-"); err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(*folder)
	if *workers < 1 {
		return m.Run()
	}
	if err := spread(); err != nil {
		fmt.Println("FAIL:", err)
		return 1
	}
	return 0
}

// list returns the tests that -test.run picks.
func list() ([]string, error) {
	pattern := cmp.Or(flag.Lookup("test.run").Value.String(), ".")
	output, err := exec.Command(os.Args[0], "-test.list", pattern).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("list the tests: %w: %s", err, output)
	}
	names := slices.DeleteFunc(strings.Fields(string(output)), func(name string) bool {
		return strings.HasPrefix(name, "Benchmark")
	})
	if len(names) == 0 {
		return nil, fmt.Errorf("no top-level test matches %q", pattern)
	}
	return names, nil
}

var telling = regexp.MustCompile(`(?m)^(?: {4}\w+\.go:\d+: |panic: | *--- FAIL: ).{0,300}`)

// gist keeps the first line of each of a test's messages, for the end of a log that is read from there.
func gist(output string) string {
	return strings.Join(append(telling.FindAllString(output, -1), ""), "\n")
}

// spread fails unless every test says that it passed or, outside CI, was skipped.
func spread() error {
	names, err := list()
	if err != nil {
		return err
	}
	waiting, outcomes := make(chan string, len(names)), make(chan outcome)
	for _, name := range names {
		waiting <- name
	}
	close(waiting)
	var working sync.WaitGroup
	defer working.Wait()
	for range *workers {
		working.Go(func() {
			var w worker
			defer w.stop()
			for name := range waiting {
				outcomes <- w.run(name)
			}
		})
	}

	var failed []string
	var reminders strings.Builder
	var cpu time.Duration
	for range names {
		o := <-outcomes
		const line = "%-4s  %-60s %5.1f s, CPU %5.1f s\n"
		report := fmt.Sprintf(line, o.verdict, o.name, o.wall.Seconds(), o.cpu.Seconds())
		if testing.Verbose() || o.verdict != passed {
			report += o.output
		}
		fmt.Print(report)
		cpu += o.cpu
		if o.verdict == broke || o.verdict == skipped && os.Getenv("CI") != "" {
			failed = append(failed, o.name)
			reminders.WriteString(gist(o.output))
		}
	}
	fmt.Printf("%d tests, CPU %.0f s\n%s", len(names), cpu.Seconds(), &reminders)
	if failed != nil {
		return fmt.Errorf("%s", strings.Join(failed, " "))
	}
	return nil
}
