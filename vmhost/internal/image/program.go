package image

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// systemPath has the sbin folders that an ordinary user's PATH lacks on Debian.
const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// findProgram returns the path of a program, or says how to install it.
func findProgram(name, aptPackage string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, dir := range filepath.SplitList(systemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: run `sudo apt-get install %s`", name, aptPackage)
}

// command returns a command that sees nothing of our environment but its
// proxies, so that the caller's settings cannot shape what is built.
func command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = []string{"PATH=" + systemPath, "LC_ALL=C.UTF-8"}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

// output runs cmd for its standard output. Its error starts with the cause that cmd gave.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		var found causeFinder
		for line := range strings.Lines(stderr.String()) {
			found.read(withoutCredentials(strings.TrimSpace(line)))
		}
		return "", fmt.Errorf("%s (%s: %w)", found.cause(), filepath.Base(cmd.Path), err)
	}
	return string(stdout), nil
}

// maxCauseChars bounds what an error quotes of a program's output.
const maxCauseChars = 300

// stepsByMessage names the steps by the start of mmdebstrap's messages.
var stepsByMessage = []struct{ prefix, step string }{
	{"I: running apt-get update", "downloading package lists"},
	{"I: downloading packages", "downloading the base system"},
	{"I: extracting archives", "unpacking the base system"},
	{"I: installing essential", "configuring the base system"},
	{"I: installing remaining", "downloading and installing tools"},
	{"I: running special hook: upload download-kernel.sh", "downloading the kernel"},
	{"I: running special hook: upload setup.sh", "configuring the guest"},
	{"I: creating tarball", "packing the files"},
}

// followLog copies mmdebstrap's output to log, without passwords, and reports
// its steps. It returns the line that best explains a failure.
func followLog(output io.Reader, log io.Writer, step func(string)) string {
	var found causeFinder
	lines := bufio.NewReader(output)
	for {
		line, err := lines.ReadString('\n')
		line = withoutCredentials(line)
		_, _ = io.WriteString(log, line) // a full disk must not hide the cause
		found.read(strings.TrimSpace(line))
		for _, known := range stepsByMessage {
			if strings.HasPrefix(line, known.prefix) {
				step(known.step)
			}
		}
		if err != nil {
			return found.cause()
		}
	}
}

var (
	// errorLine matches the errors of mmdebstrap, apt, dpkg and dash, and a full disk whoever meets it.
	errorLine = regexp.MustCompile(`No space left on device|` +
		`^(E: |W: Failed to fetch |\S*sh: \d+: |dpkg[a-z-]*: (unrecoverable fatal )?error)`)
	// relayedError matches those that say only that another program failed, which has then said why.
	relayedError = regexp.MustCompile(`^E: (Sub-process |received eof|.* failed(:| with| to run|$))`)
)

// A causeFinder picks the first error out of a program's output. Those that follow are its effects.
type causeFinder struct {
	previous string // the latest line that is not mmdebstrap's own progress
	first    string
}

func (f *causeFinder) read(line string) {
	switch {
	case line == "":
	case strings.HasSuffix(f.first, ":"): // dpkg gives the reason on the next line
		f.first += " " + line
	case f.first != "":
	case strings.HasPrefix(line, "I: "):
		f.previous = ""
	case relayedError.MatchString(line) && f.previous != "":
		f.first = f.previous
	case errorLine.MatchString(line):
		f.first = line
	default:
		f.previous = line
	}
}

func (f *causeFinder) cause() string {
	line := cmp.Or(f.first, f.previous, "a program failed and did not say why")
	return fmt.Sprintf("%.*s", maxCauseChars, strings.TrimPrefix(line, "E: "))
}
