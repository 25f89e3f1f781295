package queue

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// endOfTest starts the line with which a worker follows a test's output. The exit code comes after it.
const endOfTest = "\x00end of test "

// serve is the life of a worker. What its tests share lasts from one to the next.
func serve(m *testing.M) int {
	for names := bufio.NewScanner(os.Stdin); names.Scan(); {
		if err := flag.Set("test.run", "^"+names.Text()+"$"); err != nil {
			panic(err)
		}
		fmt.Printf("%s%d\n", endOfTest, m.Run())
	}
	return 0
}

type verdict string

const (
	passed  verdict = "ok"
	skipped verdict = "skip"
	broke   verdict = "FAIL"
)

type outcome struct {
	name, output string
	verdict      verdict
	wall, cpu    time.Duration
}

// worker is a copy of this program, started when a test needs one. The zero value is ready.
type worker struct {
	cmd    *exec.Cmd
	names  io.WriteCloser
	output *bufio.Reader
}

func (w *worker) start() error {
	cmd := exec.Command(os.Args[0], "-worker", "-folder", *folder, "-test.v", "-test.timeout", limit.String())
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if w.names, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	w.cmd, w.output = cmd, bufio.NewReader(output)
	return nil
}

// stop lets the process clean up, and says how it ended.
func (w *worker) stop() (ending string) {
	if w.cmd == nil {
		return ""
	}
	_ = w.names.Close()
	_ = w.cmd.Wait()
	ending, w.cmd = w.cmd.ProcessState.String(), nil
	return ending
}

// run runs one test. After a failure the next gets a new process, so that it inherits no damage.
func (w *worker) run(name string) outcome {
	o := outcome{name: name, verdict: broke}
	if w.cmd == nil {
		if err := w.start(); err != nil {
			o.output = fmt.Sprintln("start a worker:", err)
			return o
		}
	}
	began, spent := time.Now(), cpuOf(w.cmd.Process.Pid)
	_, _ = fmt.Fprintln(w.names, name) // if it has died, reading says so
	var output strings.Builder
	var code string
	for ended := false; !ended; {
		line, err := w.output.ReadString('\n')
		line, code, ended = strings.Cut(line, endOfTest)
		output.WriteString(line)
		if err != nil {
			fmt.Fprintf(&output, "\nthe worker ended during this test: %s\n", w.stop())
			o.output, o.wall = output.String(), time.Since(began)
			return o
		}
	}
	o.output, o.wall, o.cpu = output.String(), time.Since(began), cpuOf(w.cmd.Process.Pid)-spent
	switch {
	case code == "0\n" && strings.Contains(o.output, "--- SKIP: "+name): // itself, or a subtest
		o.verdict = skipped
	case code == "0\n" && strings.Contains(o.output, "--- PASS: "+name+" "):
		o.verdict = passed
	default:
		w.stop()
	}
	return o
}

// cpuOf returns the CPU time of a process and its descendants, living or waited for. It is zero without Linux's /proc.
func cpuOf(root int) time.Duration {
	const tick = 10 * time.Millisecond
	own, children := map[string]time.Duration{}, map[string][]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		// The name before these may hold anything. They start with the state and the parent.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < 15 {
			continue
		}
		pid := filepath.Base(filepath.Dir(path))
		children[fields[1]] = append(children[fields[1]], pid)
		for _, field := range fields[11:15] { // utime, stime, cutime and cstime
			ticks, _ := strconv.Atoi(field)
			own[pid] += time.Duration(ticks) * tick
		}
	}
	var total time.Duration
	for pids := []string{strconv.Itoa(root)}; len(pids) > 0; pids = append(pids[1:], children[pids[0]]...) {
		total += own[pids[0]]
	}
	return total
}
