package cli

import (
	"errors"

	"github.com/berth-sh/berth/protocol"
)

// The exit codes that timeout(1) and shells use.
const (
	exitTimedOut    = 124
	exitCannotStart = 126
	exitNoProgram   = 127
	exitKilled      = 128 + 9
	exitBrokenPipe  = 128 + 13
)

// linuxSignals holds the guest's numbers, which need not be this computer's.
var linuxSignals = map[string]int{
	"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "TRAP": 5, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "USR1": 10,
	"SEGV": 11, "USR2": 12, "PIPE": 13, "ALRM": 14, "TERM": 15, "XCPU": 24, "XFSZ": 25, "SYS": 31,
}

// exitWith is no error for the code 0.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return ExitStatus(code)
}

// shellExitCode reports an ended process as a shell would.
func shellExitCode(p protocol.Process) int {
	if p.ExitCode != nil {
		return *p.ExitCode
	}
	if number, known := linuxSignals[p.Signal]; known {
		return 128 + number
	}
	return ExitFailure
}

// ending returns the exit code for an ended process, and words for all but a plain exit.
func ending(p protocol.Process) (code int, words string) {
	switch p.Status {
	case protocol.StatusExited:
		return shellExitCode(p), ""
	case protocol.StatusSignaled:
		return shellExitCode(p), "was ended by signal " + p.Signal
	case protocol.StatusTimedOut:
		return exitTimedOut, "timed out"
	case protocol.StatusOutOfMemory:
		return exitKilled, "ran out of memory"
	case protocol.StatusCPULimit:
		return exitKilled, "reached its CPU limit"
	case protocol.StatusKilled:
		return exitKilled, "was killed"
	case protocol.StatusLost:
		return ExitFailure, "was lost with its machine"
	}
	return ExitFailure, "ended: " + describeStatus(p)
}

// startFailureCode is zero unless err says that the guest could not start the command.
func startFailureCode(err error) int {
	switch {
	case errors.Is(err, protocol.ErrProgramNotFound):
		return exitNoProgram
	case errors.Is(err, protocol.ErrStartFailed), errors.Is(err, protocol.ErrCwdNotFound),
		errors.Is(err, protocol.ErrUserNotFound):
		return exitCannotStart
	}
	return 0
}
