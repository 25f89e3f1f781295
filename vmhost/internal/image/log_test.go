package image

import (
	"slices"
	"strings"
	"testing"
)

func TestLogGivesStepsAndKeepsAllButPasswords(t *testing.T) {
	start := "I: extracting archives...\n" + strings.Repeat("Unpacking\n", 1000)
	var steps []string
	var log strings.Builder
	output := strings.NewReader(start + "E: Failed to fetch http://user:pass@word@mirror.test/debian")
	cause := followLog(output, &log, func(s string) { steps = append(steps, s) })
	if !slices.Equal(steps, []string{"unpacking the base system"}) {
		t.Errorf("steps %q", steps)
	}
	const want = "Failed to fetch http://mirror.test/debian"
	if cause != want || log.String() != start+"E: "+want {
		t.Errorf("cause %q, of the log:\n%s", cause, log.String())
	}
}

func TestCauseIsTheFirstErrorThatExplains(t *testing.T) {
	const effects = "\nW: hooklistener errored out: E: received eof on socket\n\nI: removing tempdir /var/tmp/x...\n" +
		"E: mmdebstrap failed to run\n"
	for name, test := range map[string]struct{ output, want string }{
		"a shell of apt's": {
			"/bin/sh: 1: Syntax error: Bad fd number\nFetched 29.7 MB in 1s (23.1 MB/s)\n" +
				"E: Sub-process cat >&11 returned an error code (2)",
			"/bin/sh: 1: Syntax error: Bad fd number",
		},
		"a hook's command": {
			"I: running --customize-hook in shell\ndepmod: FATAL: could not search modules\n" +
				"E: setup failed: E: command failed: chroot \"$1\" sh /tmp/setup.sh",
			"depmod: FATAL: could not search modules",
		},
		"the mirror": {
			"I: running apt-get update...\nErr:1 http://mirror.test trixie InRelease\n  Connection refused\n" +
				"E: Failed to fetch http://mirror.test/InRelease  Connection refused\n" +
				"E: Some index files failed to download.\nE: apt-get update failed",
			"Failed to fetch http://mirror.test/InRelease  Connection refused",
		},
		"dpkg": {
			"Unpacking gcc ...\ndpkg: error processing archive gcc.deb (--unpack):\n" +
				" failed to write (No space left on device)\n" +
				"Errors were encountered while processing:\n gcc.deb\nE: Sub-process dpkg returned an error code (1)",
			"dpkg: error processing archive gcc.deb (--unpack): failed to write (No space left on device)",
		},
		"a full disk": {
			"tar: ./bin/toe: Cannot write: No space left on device\ntar: Exiting with failure status\n" +
				"E: tar --extract failed: 512",
			"tar: ./bin/toe: Cannot write: No space left on device",
		},
		"not a warning of an earlier step": {
			"W: unrelated\nI: extracting archives...\nE: setup failed: E: tar failed: 512",
			"setup failed: E: tar failed: 512",
		},
		"a long line": {"E: " + strings.Repeat("x", 4000), strings.Repeat("x", maxCauseChars)},
	} {
		got := followLog(strings.NewReader(test.output+effects), new(strings.Builder), func(string) {})
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
