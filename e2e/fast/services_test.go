package fast

import (
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// countRuns prints which run of a service this is.
const countRuns = `echo >>runs; run=$(wc -l <runs); echo "run $run$NOTE"; `

func awaitWaiting(t *testing.T, b Box, id string) {
	t.Helper()
	b.AwaitProcess(t, b.ID, id, "waits to start again", func(p *protocol.Process) bool {
		return p.Status == protocol.StatusRunning && time.Until(p.RestartAt) > time.Second
	})
}

func TestServices(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	run := func(name string, test func(*testing.T, Box)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, u.NewBox(t, protocol.CreateRequest{}))
		})
	}

	run("OnFailureRunsUntilItSucceeds", func(t *testing.T, b Box) {
		const command = countRuns + "echo oops >&2; [ $run = 3 ]"
		b.Begin(t, Job{ID: "job", Command: command, Restart: protocol.RestartOnFailure})
		result := b.Wait(t, "job")
		WantEnding(t, result, protocol.StatusExited, 0)
		if result.Stdout != "run 1\nrun 2\nrun 3\n" || result.Stderr != "oops\noops\noops\n" || result.Restarts != 2 {
			t.Errorf("got %+v", result)
		}
		b.CLI(t, "restart", b.ID)
		b.Want(t, "wc -l <runs", "3")
		WantEnding(t, b.Wait(t, "job"), protocol.StatusExited, 0)
	})

	run("OutputOfEveryRunComesOnce", func(t *testing.T, b Box) {
		const command = "echo >>runs; seq 200000; [ $(wc -l <runs) = 3 ]"
		b.Begin(t, Job{ID: "loud", Command: command, Restart: protocol.RestartOnFailure})
		b.Wait(t, "loud")
		got := b.Output(t, "loud", client.OutputOptions{})
		if once := got[:len(got)/3]; got != strings.Repeat(once, 3) || !strings.HasSuffix(once, "\n200000\n") {
			t.Errorf("its %d bytes are not three equal runs", len(got))
		}
	})

	run("BacksOffThroughAPauseUntilItIsKilled", func(t *testing.T, b Box) {
		b.CLI(t, "exec", b.ID, "--id", "loop", "--restart", "always", "-c", "--", countRuns)
		awaitWaiting(t, b, "loop")
		b.Pause(t, b.ID)
		b.CLI(t, "update", b.ID, "--env", "NOTE=!")
		b.WantStillAsleep(t, b.ID)
		b.CLI(t, "resume", b.ID)
		b.AwaitOutput(t, "loop", "!\n")
		awaitWaiting(t, b, "loop")
		listed := b.CLI(t, "ls", b.ID)
		if !strings.Contains(listed, "service") || !strings.Contains(listed, "waiting") {
			t.Errorf("berth ls printed %q", listed)
		}
		if said := b.CLI(t, "kill", b.ID, "loop"); said != "loop killed" {
			t.Errorf("berth kill printed %q", said)
		}
		b.CLI(t, "restart", b.ID)
		if status := b.Wait(t, "loop").Status; status != protocol.StatusKilled {
			t.Errorf("after a restart it is %s", status)
		}
	})

	run("ACrashLoopLetsTheSessionSleep", func(t *testing.T, b Box) {
		b.Begin(t, Job{Command: "false", Restart: protocol.RestartAlways})
		b.CLI(t, "update", b.ID, "--idle-timeout", "1s")
		b.AwaitState(t, b.ID, protocol.StatePaused)
	})

	run("StartsAgainAfterARestartWithItsSecretsButNotAfterARescue", func(t *testing.T, b Box) {
		b.Begin(t, Job{
			ID: "web", Command: countRuns + `echo "$KEY $(cat $PEM_FILE) $OWN"; exec sleep 1000`,
			Restart: protocol.RestartOnFailure, Env: map[string]string{"OWN": "mine"},
			Secrets: map[string]protocol.Secret{"KEY": {Value: "hunter2"}, "PEM": {Value: "pem pem", File: true}},
		})
		const given = "\n******* ******* mine\n"
		b.AwaitOutput(t, "web", "run 1"+given)
		b.CLI(t, "kill", b.ID, "web", "--signal", "TERM")
		b.AwaitOutput(t, "web", "run 2"+given)
		b.Pause(t, b.ID)
		b.Want(t, "cat $(find /run/secrets -name PEM) | wc -c", "7")
		b.Begin(t, Job{ID: "plain", Command: "sleep 1000", Background: true})
		b.CLI(t, "restart", b.ID)
		b.AwaitOutput(t, "web", "run 2"+given+"run 3"+given)
		if status := b.Wait(t, "plain").Status; status != protocol.StatusLost {
			t.Errorf("a plain process is %s", status)
		}

		b.Pause(t, b.ID)
		b.CLI(t, "rescue", b.ID)
		if status := b.Wait(t, "web").Status; status != protocol.StatusLost {
			t.Errorf("after a rescue it is %s", status)
		}
		fork := Box{Site: u.Site, ID: b.CLI(t, "fork", b.ID)}
		if status := fork.Wait(t, "web").Status; status != protocol.StatusLost {
			t.Errorf("in a fork after a rescue it is %s", status)
		}
		b.CLI(t, "restart", b.ID)
		b.AwaitOutput(t, "web", "run 4"+given)
	})

	run("AKillReachesTheRunThatItsOwnWakeStarts", func(t *testing.T, b Box) {
		b.Begin(t, Job{ID: "web", Command: "sleep 1000", Restart: protocol.RestartAlways})
		fork := Box{Site: u.Site, ID: b.CLI(t, "fork", b.ID, "--paused", "--restart")}
		if said := b.CLI(t, "kill", fork.ID, "web"); !strings.HasPrefix(said, "web killed") {
			t.Errorf("berth kill printed %q", said)
		}
		if status := fork.Wait(t, "web").Status; status != protocol.StatusKilled {
			t.Errorf("it is %s", status)
		}
	})

	run("SaysWhyALaterRunDoesNotStart", func(t *testing.T, b Box) {
		app := Job{ID: "app", Argv: []string{"./app"}, Restart: protocol.RestartAlways}
		WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, app)), protocol.ErrProgramNotFound, "app")
		const install = `printf '#!/bin/sh\nrm $0; echo %s\n' >next; chmod +x next; mv next app`
		b.Want(t, strings.Replace(install, "%s", "first", 1), "")
		b.Begin(t, app)
		Eventually(t, "it says why", func() bool {
			said := b.Output(t, "app", client.OutputOptions{Stream: protocol.Stderr})
			return strings.HasPrefix(said, `berth: the service did not start: the guest has no program "./app"`)
		})
		b.Want(t, strings.Replace(install, "%s", "second", 1), "")
		b.AwaitOutput(t, "app", "first\nsecond\n")
	})

	run("RefusesWhatCannotRestart", func(t *testing.T, b Box) {
		for mentions, request := range map[string]Job{
			"always or on_failure": {Command: "true", Restart: "sometimes"},
			"no pty":               {PTY: &protocol.Size{Cols: 80, Rows: 24}, Restart: protocol.RestartAlways},
			"stdin":                {Command: "cat", Stdin: true, Restart: protocol.RestartAlways},
		} {
			WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, request)), protocol.ErrInvalidRequest, mentions)
		}
	})

	run("AClientWaitsForAPort", func(t *testing.T, b Box) {
		WantCode(t, b.Client.WaitForPort(Bounded(t), b.ID, 8000, time.Millisecond), protocol.ErrPortClosed, "8000")
		WantCode(t, b.Client.WaitForPort(Bounded(t), b.ID, 8000, time.Hour), protocol.ErrInvalidRequest, "at most 10m")
		WantCode(t, b.Client.WaitForPort(Bounded(t), b.ID, 70000, 0), protocol.ErrInvalidRequest, "port")
		// It takes one connection, which the wait must not use up.
		const server = `import socket; socket.create_server(("127.0.0.1", 8000)).accept()[0].sendall(b"hello")`
		b.Begin(t, Job{Command: "sleep 0.3; python3 -c '" + server + "'", Background: true})
		b.Pause(t, b.ID)
		if ports := b.CLI(t, "ports", b.ID, "--wait", "8000", "--timeout", "5m"); ports != "8000" {
			t.Errorf("berth ports printed %q", ports)
		}
		b.Pause(t, b.ID)
		if ports := b.CLI(t, "ports", b.ID); ports != "8000" {
			t.Errorf("asleep, berth ports printed %q", ports)
		}
		b.WantStillAsleep(t, b.ID)
		b.Want(t, "cat </dev/tcp/127.0.0.1/8000", "hello")
	})
}
