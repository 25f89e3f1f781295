//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// prepareShellCell starts a cell of bash, which is a command of its context's own named shell.
func (a *Agent) prepareShellCell(request guest.Start, in *codeContext) (cellRun, error) {
	command := guest.Start{
		Key: request.Key, Argv: []string{"/bin/bash"}, User: request.User, Env: request.Env,
		Shell: "cells", Command: cmp.Or(request.Command, ":"),
	}
	if in.shells.bytes == 0 { // after that, the shell knows its folder
		command.Cwd = request.Cwd
	}
	lookup := command
	lookup.Shell = ""
	l, err := a.plan(lookup)
	if err != nil {
		return cellRun{}, err
	}
	// A shell keeps none of its secret variables, and the cell's own are to be as brief.
	brief := slices.AppendSeq(slices.Clone(request.SecretEnv), maps.Keys(request.Cell.Env))
	command.SecretEnv = slices.Compact(slices.Sorted(slices.Values(brief)))
	if l.shell, err = in.shells.begin(l.User.Name, command); err != nil {
		return cellRun{}, err
	}
	env := maps.Clone(l.env)
	maps.Copy(l.env, request.Cell.Env)
	maps.DeleteFunc(env, func(name, _ string) bool { return slices.Contains(request.SecretEnv, name) })
	l.shell.setVariables(changes(in.env, env))
	if l.shell.from == nil { // its first state will lack them, so the next cell has to bring the session's
		maps.DeleteFunc(env, func(name, _ string) bool { return slices.Contains(brief, name) })
	}
	l.Argv = l.shell.commandLine(command, l.cwd)

	files, err := openStdio(command, l.User)
	if err != nil {
		return cellRun{}, err
	}
	defer closeAll(files.child[:]...)
	l.attach(files, false)
	keepState, err := l.shell.attach(l.Attributes)
	var child Child
	if err == nil {
		child, err = a.system.Start(l.Program)
	}
	if err != nil {
		keepState(false)
		closeAll(files.outputs[:]...)
		return cellRun{}, l.explain(err)
	}
	in.env = env
	in.jobs = slices.DeleteFunc(in.jobs, func(job Tree) bool { return len(job.Members()) == 0 })
	in.jobs = append(in.jobs, child.Tree)
	streams := &streams{files: files.outputs}
	run := func(c *cell) int {
		in.begin(request, c)
		streams.read(c.reporter)
		finish := c.enforceStop()
		status := <-child.Exited
		finish()
		streams.drain(nil)
		c.reporter.text(1, []byte(keepState(status.Exited())))
		c.reporter.flush()
		exit := describeExit(status, child.Tree)
		if exit.Code == 0 {
			return guest.CellSucceeded
		}
		c.reporter.report(guest.CellReport{Error: shellError(exit)})
		return guest.CellFailed
	}
	return cellRun{child: child, streams: streams, run: run}, nil
}

func shellError(exit *guest.Exit) *protocol.CellError {
	if exit.Signal != "" {
		return &protocol.CellError{Name: "Signal", Value: exit.Signal}
	}
	return &protocol.CellError{Name: "ExitStatus", Value: fmt.Sprint(exit.Code)}
}

// setVariables exports or removes variables of a shell that has a state, before its command has started.
// One that has none takes them from its environment.
func (c *shellCommand) setVariables(changed map[string]*string) {
	if c.from == nil {
		return
	}
	c.from = maps.Clone(c.from)
	for name, value := range changed {
		delete(c.from, variableKey+name)
		if value != nil && identifier.MatchString(name) {
			c.from[variableKey+name] = "builtin export " + quote(name+"="+*value) + "\n"
		}
	}
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.all.set(c.shell, c.from, "")
}
