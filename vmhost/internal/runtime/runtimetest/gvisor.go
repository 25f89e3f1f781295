//go:build linux

package runtimetest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// RunGVisor is [Run] for the build of gVisor in a folder, with the tests of its keeper, limits and versions.
func RunGVisor(t *testing.T, programs string) {
	rt := openGVisor(t, programs)
	if given := os.Getenv(doomedVariable); given != "" {
		beDoomedHost(t, rt, given)
		return
	}
	e := prepare(t, rt)
	t.Run("OveruseOfMemoryEndsTheCommand", e.memoryOveruse)
	t.Run("EndOfTheAgentIsReported", func(t *testing.T) {
		c := e.start(t, nil)
		if got := c.run("kill -KILL 1; kill -STOP 1; echo unharmed"); got != "unharmed" {
			t.Errorf("signals to init gave %q", got)
		}
		c.provoke("kill -SEGV 1")
		c.wantExit(protocol.ReasonGuestExited)
	})
	t.Run("AnotherBuildBootsTheFiles", func(t *testing.T) { e.anotherBuild(t, programs) })
	t.Run("OrphanIsSalvaged", e.orphanIsSalvaged)
	e.runConversions(t)
	e.run(t)
}

func openGVisor(t *testing.T, programs string) *gvisor.Runtime {
	agent, err := template.Agent()
	var rt *gvisor.Runtime
	if err == nil {
		rt, err = gvisor.New(t.Context(), gvisor.Options{Programs: programs, Agent: agent})
	}
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	return rt
}

func (e *exam) memoryOveruse(t *testing.T) {
	c := e.start(t, nil)
	c.run("sleep 1000 > /dev/null 2>&1 & echo $! > bystander")
	hog := c.command(`python3 -c 'held = [b"x" * 2**20 for _ in range(2048)]'`)
	_, exit, err := c.link.Run(t.Context(), hog)
	must(t, err)
	if !exit.OutOfMemory || exit.PeakMemory < 128<<20 {
		t.Errorf("the command ended as %+v", exit)
	}
	c.run(`kill -0 "$(cat bystander)"; python3 -c 'b"x" * (128 * 2**20)'`)
}

// manyKinds changes the root in each way that a writable layer records, with one file that is longer than the
// disk. listKinds shows all of that.
const (
	manyKinds = `mkdir -m 750 kept; cd kept; head -c 3M /dev/urandom > data; ln data hard; ln -s data soft; mkfifo pipe
truncate -s 1025M holes; echo end >> holes; truncate -s 1M empty; echo small > small
chown 12:34 data; chmod 4711 data
rm /usr/bin/yes; rm -r /usr/share/git-core; mkdir /usr/share/git-core; echo changed >> /etc/passwd`
	listKinds = `stat -c '%N %F %a %u:%g %h %s %y' kept/*; stat -c %a kept; tail -c 5000 kept/holes | md5sum
md5sum kept/data kept/empty kept/small /etc/passwd; ls -A /usr/share/git-core /usr/bin/yes 2>&1; true`
)

// anotherBuild makes the second build by stamping the first with another version, which is all that gVisor goes by.
func (e *exam) anotherBuild(t *testing.T, programs string) {
	c := e.start(t, nil)
	c.run(manyKinds)
	want := c.run(listKinds)
	c.save()
	c.stop()

	older := e.base.Runtime.(*gvisor.Runtime)
	version := strings.TrimSuffix(older.Platform().Version, filepath.Ext(older.Platform().Version))
	newer := t.TempDir()
	for _, path := range older.Programs() {
		program, err := os.ReadFile(path)
		must(t, err)
		program = bytes.ReplaceAll(program, []byte(version), []byte("w"+version[1:]))
		must(t, os.WriteFile(filepath.Join(newer, filepath.Base(path)), program, 0o755))
	}
	upgraded := *e.base
	upgraded.Runtime = openGVisor(t, newer)
	if m, err := upgraded.Restore(t.Context(), t.TempDir(), c.stored); err == nil {
		_ = m.Close()
		t.Fatal("the other build loads the checkpoint, so it is no other")
	}
	files := &runtime.Saved{Base: e.base.Dir, Changes: c.stored, Programs: programs}
	if got := c.runAfterBoot(&upgraded, files, listKinds); got != want {
		t.Errorf("the files went from\n%s\nto\n%s", want, got)
	}
}

// doomedVariable makes the test's program a vmhost that starts one sandbox, and waits to be killed.
const doomedVariable = "BERTH_TEST_DOOMED_HOST"

type doomedHost struct {
	Root, Base, Machines, Volume string
	Shape                        runtime.Shape
}

func beDoomedHost(t *testing.T, rt runtime.Runtime, given string) {
	var host doomedHost
	must(t, json.Unmarshal([]byte(given), &host))
	base := &template.Base{Runtime: rt, Root: host.Root, Dir: host.Base, Shape: host.Shape}
	c := (&exam{base: base, machines: host.Machines}).start(t, nil, volume{guest.Mount{Path: "/data"}, host.Volume})
	c.run("echo saved > mark; echo in the volume > /data/mark")
	// The agent is left in the middle of writing to its host.
	c.provoke("yes")
	fmt.Println(c.dir)
	_, _ = io.Copy(io.Discard, os.Stdin) // which ends with the test, if that fails to kill this
}

func (e *exam) orphanIsSalvaged(t *testing.T) {
	data := newVolume(t, "/data", 16)
	given, err := json.Marshal(doomedHost{e.base.Root, e.base.Dir, t.TempDir(), data.file, e.base.Shape})
	must(t, err)
	test, _, _ := strings.Cut(t.Name(), "/")
	host := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$")
	host.Env = append(os.Environ(), doomedVariable+"="+string(given))
	_, err = host.StdinPipe()
	must(t, err)
	output, err := host.StdoutPipe()
	must(t, err)
	must(t, host.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	must(t, host.Process.Kill())
	_ = host.Wait() // it has been killed
	dir := strings.TrimSpace(line)
	if !filepath.IsAbs(dir) {
		t.Fatalf("the host said %q", line)
	}
	defer func() { must(t, gvisor.Sweep(dir)) }()

	volumeFile := (&clone{dir: dir}).volumePath(0)
	files := e.filesLeftIn(t, dir, runtime.Mount{Path: volumeFile, Target: "/data"})
	if processesUnder(t, dir) > 0 {
		t.Error("the orphan lives on")
	}
	c := &clone{t: t, exam: e}
	if got := c.runAfterBoot(e.base, files, "cat mark"); got != "saved" {
		t.Errorf("the salvaged file holds %q", got)
	}
	content, err := os.ReadFile(volumeFile)
	if err != nil || !bytes.Contains(content, []byte("in the volume")) {
		t.Errorf("the volume was not salvaged (%v)", err)
	}
}

// processesUnder counts those whose command line names the folder.
func processesUnder(t *testing.T, dir string) (count int) {
	commandLines, err := filepath.Glob("/proc/[0-9]*/cmdline")
	must(t, err)
	for _, path := range commandLines {
		if commandLine, _ := os.ReadFile(path); bytes.Contains(commandLine, []byte(dir)) {
			count++
		}
	}
	return count
}
