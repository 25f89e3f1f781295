//go:build linux

// Package keeper is the process that stands between a vmhost and one sandbox. It starts the sandbox, reaps all that
// runsc leaves behind, and outlives a vmhost that is killed: a sandbox's files go with it, so the keeper then freezes
// it, saves them and ends it. An orphan is only ever salvaged. Nothing can reach it, and it never runs again.
package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Program is the name under which the agent's binary is a keeper. Its one argument is the sandbox's folder.
const Program = "berth-keeper"

// Files in the sandbox's folder, which is also where the plan's commands run.
const (
	PIDFile = "pid"
	// SavingFolder is where the salvage commands write. It becomes SalvageFolder once all have succeeded.
	SavingFolder  = "salvaging"
	SalvageFolder = "salvage"
	// noRoomFile says that saving has met a full disk.
	noRoomFile = "no-room"
)

const (
	// salvageTimeout allows for a sandbox's disk of the largest size, or for room to be made on the host's.
	salvageTimeout = 30 * time.Minute
	// salvageAttempts are made a little apart, since a command of the dead vmhost's may be in the way.
	salvageAttempts   = 5
	salvageRetryDelay = time.Second
	// stragglerTimeout is how long runsc's other processes get to follow the sandbox by themselves.
	stragglerTimeout = 200 * time.Millisecond
)

// Plan is what a keeper reads first on its standard input. Any further value ends the sandbox.
// The end of input means that the vmhost has gone.
type Plan struct {
	// Join is folders of version 1 cgroups, which all that the keeper starts is to be in.
	Join []string
	// Start leaves a sandbox running, and its pid in PIDFile. It gets Files descriptors of the keeper's, from 3 on.
	Start []string
	Files int
	// State, unless empty, is runsc's record of a sandbox that has no use for its gofer once it runs.
	State string
	// Salvage is nil if the sandbox's files do not matter.
	Salvage *Salvage
}

// Salvage is the commands that freeze a sandbox, and that save its files in SavingFolder.
type Salvage struct{ Freeze, Save []string }

// Report is what a keeper writes on its standard output: once if the sandbox has started, and once when it has ended.
type Report struct {
	// Status is that of the sandbox or, if there never was one, of the plan's Start.
	Status *syscall.WaitStatus
	// PID is that of a sandbox that has started.
	PID int
}

// RunIfAsked does not return if this process was started as a keeper.
func RunIfAsked() {
	if os.Args[0] != Program {
		return
	}
	// Its output breaks when the vmhost dies, and whatever stops the vmhost may signal every process of its service.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	k := &keeper{
		exits: make(chan os.Signal, 1), reports: json.NewEncoder(os.Stdout), ended: map[int]syscall.WaitStatus{},
	}
	signal.Notify(k.exits, syscall.SIGCHLD)
	err := k.run()
	k.endAll()
	if err != nil {
		fmt.Fprintln(os.Stderr, Program+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

type keeper struct {
	exits   chan os.Signal
	reports *json.Encoder
	sandbox int // its pid
	ended   map[int]syscall.WaitStatus
}

func (k *keeper) run() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	input := json.NewDecoder(os.Stdin)
	var plan Plan
	if err := input.Decode(&plan); err != nil {
		return err
	}
	// Children start in the cgroups of the thread that forks, and a thread can move itself with no wait.
	runtime.LockOSThread()
	for _, cgroup := range plan.Join {
		if err := os.WriteFile(filepath.Join(cgroup, "tasks"), []byte("0"), 0); err != nil {
			return err
		}
	}
	dismissed := make(chan struct{})
	var orphaned bool
	go func() {
		orphaned = input.Decode(new(any)) != nil
		close(dismissed)
	}()

	status, done, err := k.command(plan.Start, plan.Files, dismissed)
	if err != nil || !done {
		return err
	}
	if status != 0 {
		return k.reports.Encode(Report{Status: &status})
	}
	pid, err := os.ReadFile(PIDFile)
	if err != nil {
		return err
	}
	if k.sandbox, err = strconv.Atoi(string(pid)); err != nil {
		return err
	}
	_ = k.reports.Encode(Report{PID: k.sandbox}) // if the vmhost has gone, the input says so too
	k.endGofer(plan.State)
	if status, done := k.await(k.sandbox, dismissed); done {
		return k.reports.Encode(Report{Status: &status})
	}
	if orphaned && plan.Salvage != nil {
		return k.salvage(*plan.Salvage)
	}
	return nil
}

// command runs a program until it ends, which done reports, or until stop is closed.
func (k *keeper) command(argv []string, files int, stop <-chan struct{}) (_ syscall.WaitStatus, done bool, _ error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, false, err
	}
	defer null.Close()
	const stderr = 2
	descriptors := []uintptr{null.Fd(), stderr, stderr}
	for fd := 3; fd < 3+files; fd++ {
		descriptors = append(descriptors, uintptr(fd))
		defer unix.Close(fd) // so that their other ends notice the end of the sandbox
	}
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Env: os.Environ(), Files: descriptors})
	if err != nil {
		return 0, false, fmt.Errorf("start %s: %w", argv[0], err)
	}
	status, done := k.await(pid, stop)
	return status, done, nil
}

// endGofer takes away the sandbox's only way to ask for files of the host's, and frees the memory of that process.
func (k *keeper) endGofer(stateFile string) {
	var state struct{ GoferPID int }
	content, _ := os.ReadFile(stateFile)
	_ = json.Unmarshal(content, &state) // the gofer then stays, and serves an empty folder
	k.kill(state.GoferPID)
}

// kill signals a child, unless it has been reaped and its pid may be another's.
func (k *keeper) kill(pid int) {
	if _, reaped := k.ended[pid]; pid > 0 && !reaped {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

func (k *keeper) salvage(commands Salvage) error {
	late := make(chan struct{})
	time.AfterFunc(salvageTimeout, func() { close(late) })
	// The sandbox may be frozen already. If it has ended, saving fails too.
	if _, _, err := k.command(commands.Freeze, 0, late); err != nil {
		return err
	}
	var waitsForRoom bool
	for failures := 0; failures < salvageAttempts; {
		status, done, err := k.command(commands.Save, 0, late)
		if err != nil {
			return err
		}
		if done && status == 0 {
			return keepSalvage()
		}
		if _, ended := k.ended[k.sandbox]; ended || !done {
			break
		}
		waitsForRoom = waitsForRoom || diskIsFull()
		_ = os.RemoveAll(SavingFolder) // or the next attempt fails too
		if waitsForRoom {
			_ = os.WriteFile(noRoomFile, nil, 0o600) // or those who wait are not told why
		} else {
			failures++
		}
		time.Sleep(salvageRetryDelay)
	}
	return errors.New("the sandbox's files could not be saved")
}

// keepSalvage gives the folder its name once its files have reached the disk.
func keepSalvage() error {
	err := filepath.WalkDir(SavingFolder, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return file.Sync()
	})
	if err != nil {
		return err
	}
	return os.Rename(SavingFolder, SalvageFolder)
}

func diskIsFull() bool {
	const little = 16 << 20
	var disk unix.Statfs_t
	return unix.Statfs(".", &disk) == nil && int64(disk.Bavail)*disk.Bsize < little
}

// await waits for a child, unless stop is closed first.
func (k *keeper) await(pid int, stop <-chan struct{}) (_ syscall.WaitStatus, done bool) {
	for {
		k.reap()
		if status, done := k.ended[pid]; done {
			return status, true
		}
		select {
		case <-k.exits:
		case <-stop:
			return 0, false
		}
	}
}

// reap notes the children that have ended, and reports whether any are left.
func (k *keeper) reap() (more bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		}
		k.ended[pid] = status
	}
}

// endAll returns once the keeper has no children.
func (k *keeper) endAll() {
	k.kill(k.sandbox)
	for k.reap() {
		select {
		case <-k.exits:
		case <-time.After(stragglerTimeout):
			for _, pid := range children() {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
}
