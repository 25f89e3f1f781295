package protocol

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

func textOf(bytes int) string { return strings.Repeat("x", bytes) }

func TestNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "7": true, "Main_1-b.c": true, textOf(MaxNameBytes): true,
		"": false, textOf(MaxNameBytes + 1): false, "..": false, "-a": false, "_a": false,
		"a/b": false, "a b": false, "a\n": false, "a%2f": false, "é": false,
	} {
		if err := CheckName("writer", name); ValidName(name) != valid || errors.Is(err, ErrInvalidRequest) == valid {
			t.Errorf("%q: valid %t, %v", name, ValidName(name), err)
		}
	}
}

func TestParseSignal(t *testing.T) {
	for name, want := range map[string]string{
		"INT": "INT", "SIGKILL": "KILL", " sigterm\n": "TERM", "": "", "SIG": "", "9": "", "SEGV": "",
	} {
		if got, err := ParseSignal(name); got != want || errors.Is(err, ErrInvalidRequest) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestValidate(t *testing.T) {
	type table = map[string]string
	metadata := func(entries int) table {
		all := table{}
		for i := range entries {
			all[fmt.Sprint(i)] = textOf(MaxMetadataText)
		}
		return all
	}
	brokered := map[string]Secret{"A": {Value: "value", Host: "example.com"}}
	const invalid, exceeded = ErrInvalidRequest, ErrLimitExceeded
	for _, c := range []struct {
		name  string
		value interface{ Validate() error }
		want  error
	}{
		{"smallest size", Size{2, 1}, nil},
		{"largest size", Size{MaxCols, MaxRows}, nil},
		{"one column", Size{1, 24}, invalid},
		{"no rows", Size{80, 0}, invalid},
		{"too wide", Size{MaxCols + 1, 24}, invalid},
		{"too tall", Size{80, MaxRows + 1}, invalid},

		{"plain session", &CreateRequest{}, nil},
		{
			"fullest session", &CreateRequest{Metadata: metadata(MaxMetadata),
				Env: table{"A": textOf(MaxEnvBytes - 1)}}, nil,
		},
		{"too much metadata", &CreateRequest{Metadata: metadata(MaxMetadata + 1)}, exceeded},
		{"long metadata", &CreateRequest{Metadata: table{"a": textOf(MaxMetadataText + 1)}}, exceeded},
		{"bad metadata key", &CreateRequest{Metadata: table{"a b": ""}}, invalid},
		{"too much env", &CreateRequest{Env: table{"A": textOf(MaxEnvBytes)}}, exceeded},
		{"env without a name", &CreateRequest{Env: table{"": "x"}}, invalid},
		{"env name with =", &CreateRequest{Env: table{"A=B": "x"}}, invalid},
		{"bad secret", &CreateRequest{Secrets: map[string]Secret{"A": {Value: "x"}}}, exceeded},
		{"brokered secret", &CreateRequest{Secrets: brokered}, nil},
		{"rescue of a snapshot", &CreateRequest{Snapshot: "a", Rescue: true}, nil},
		{"rescue of nothing", &CreateRequest{Template: "a", Rescue: true}, invalid},
		{"snapshot and template", &CreateRequest{Snapshot: "a", Template: "b"}, invalid},
		{"snapshot and volumes", &CreateRequest{Snapshot: "a", Volumes: []Mount{{Name: "v", Path: "/data"}}}, invalid},
		{"longest queue", &CreateRequest{Queue: Duration(MaxQueue)}, nil},
		{"long queue", &CreateRequest{Queue: Duration(MaxQueue + 1)}, exceeded},
		{"booting what is incompatible", &CreateRequest{OnIncompatible: OnIncompatibleBoot}, nil},
		{"unknown on_incompatible", &CreateRequest{OnIncompatible: "restore"}, invalid},

		{"waiting when incompatible", &UpdateRequest{OnIncompatible: OnIncompatibleWait}, nil},
		{"update to an unknown on_incompatible", &UpdateRequest{OnIncompatible: "Wait"}, invalid},
		{"new caps", &UpdateRequest{Limits: Limits{NetworkMiB: 1, NetworkKiBPerSecond: 1, PackagesMiB: 1}}, nil},

		{"plain resume", ResumeRequest{}, nil},
		{"resume from files", ResumeRequest{From: FromFiles}, nil},
		{"resume from the checkpoint", ResumeRequest{From: FromCheckpoint}, nil},
		{"resume from elsewhere", ResumeRequest{From: "snapshot"}, invalid},

		{"shell", &ProcessRequest{PTY: &Size{80, 24}}, nil},
		{"argv with an empty argument", &ProcessRequest{ID: "a", Argv: []string{"echo", ""}}, nil},
		{"longest command", &ProcessRequest{Command: textOf(MaxCommandBytes), Cwd: textOf(MaxPathBytes)}, nil},
		{"nothing to run", &ProcessRequest{}, invalid},
		{"command and argv", &ProcessRequest{Command: "ls", Argv: []string{"ls"}}, invalid},
		{"no program", &ProcessRequest{Argv: []string{"", "x"}}, invalid},
		{"bad id", &ProcessRequest{ID: "../a", Command: "ls"}, invalid},
		{"bad terminal", &ProcessRequest{PTY: &Size{}}, invalid},
		{"long command", &ProcessRequest{Command: textOf(MaxCommandBytes + 1)}, exceeded},
		{"long argv", &ProcessRequest{Argv: []string{"echo", textOf(MaxCommandBytes)}}, exceeded},
		{"long cwd", &ProcessRequest{Command: "ls", Cwd: textOf(MaxPathBytes + 1)}, exceeded},
		{"long user", &ProcessRequest{Command: "ls", User: textOf(MaxNameBytes + 1)}, exceeded},
		{"NUL in argv", &ProcessRequest{Argv: []string{"echo", "\x00"}}, invalid},
		{"NUL in cwd", &ProcessRequest{Command: "ls", Cwd: "\x00"}, invalid},
		{
			"own secret", &ProcessRequest{Command: "ls", Secrets: map[string]Secret{"A": {Value: "value", File: true}}},
			nil,
		},
		{
			"own secret with a bad name", &ProcessRequest{Command: "ls",
				Secrets: map[string]Secret{"1": {Value: "value"}}}, invalid,
		},
		{"own brokered secret", &ProcessRequest{Command: "ls", Secrets: brokered}, invalid},
		{"NUL in env", &ProcessRequest{Command: "ls", Env: table{"A": "\x00"}}, invalid},
	} {
		if err := c.value.Validate(); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v; want %v", c.name, err, c.want)
		}
	}
}

func TestACreateAndAnUpdateTakeTheSameRecovery(t *testing.T) {
	for _, c := range []struct {
		interval *Duration
		onCrash  OnCrash
		want     error
	}{
		{nil, "", nil},
		{new(Duration(0)), OnCrashWait, nil},
		{new(Duration(time.Second)), OnCrashRestore, nil},
		{new(Duration(time.Second - 1)), "", ErrLimitExceeded},
		{new(Duration(1)), OnCrashRestore, ErrLimitExceeded},
		{nil, "Restore", ErrInvalidRequest},
		{nil, "reboot", ErrInvalidRequest},
	} {
		for _, request := range []interface{ Validate() error }{
			&CreateRequest{CheckpointInterval: c.interval, OnCrash: c.onCrash},
			&UpdateRequest{CheckpointInterval: c.interval, OnCrash: c.onCrash},
		} {
			if err := request.Validate(); !errors.Is(err, c.want) {
				t.Errorf("%T with %v and %q: got %v; want %v", request, c.interval, c.onCrash, err, c.want)
			}
		}
	}
}
