package screen

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/format"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

// A script is what a terminal goes through, with our repaints along the way.
type script struct {
	name  string
	Size  protocol.Size `json:"size"`
	Steps []step        `json:"steps"`
}

type step struct {
	Size    *protocol.Size `json:"size,omitempty"`
	Output  []byte         `json:"output,omitempty"`
	Repaint []byte         `json:"repaint,omitempty"`
}

// add appends output, cut into pieces of 1 to longest bytes.
func (sc *script) add(random *rand.Rand, output string, longest int) {
	for len(output) > 0 {
		n := min(1+random.IntN(longest), len(output))
		sc.Steps = append(sc.Steps, step{Output: []byte(output[:n])})
		output = output[n:]
	}
}

// repaint fills in the repaints as the vmhost makes them, each from the one
// before, and requires them to match those of a screen that saw everything.
func (sc *script) repaint(t *testing.T) {
	size, whole := sc.Size, New(sc.Size)
	var stored []byte
	for i := range sc.Steps {
		step := &sc.Steps[i]
		restored := screenOf(size, string(stored))
		if step.Size != nil {
			size = *step.Size
		}
		for _, s := range []*Screen{whole, restored} {
			s.Resize(size)
			_, _ = s.Write(step.Output)
		}
		stored = restored.Repaint()
		step.Repaint = stored
		if want := whole.Repaint(); !bytes.Equal(stored, want) {
			t.Errorf("%s: storing changed the screen by step %d: %s", sc.name, i, firstDifference(stored, want))
			return
		}
	}
}

func node(t *testing.T, program string, input []byte) []byte {
	t.Helper()
	missing := t.Skipf
	if os.Getenv("CI") != "" {
		missing = t.Fatalf
	}
	if _, err := exec.LookPath("node"); err != nil {
		missing("node is not installed")
	}
	if _, err := os.Stat("testdata/xterm/node_modules/@xterm/headless"); err != nil {
		missing("@xterm/headless is not installed: run npm ci in vmhost/internal/screen/testdata/xterm")
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "node", "testdata/xterm/"+program)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, &stderr)
	}
	return output
}

func xtermDifferences(t *testing.T, scripts []*script) []string {
	t.Helper()
	input, err := json.Marshal(scripts)
	if err != nil {
		t.Fatal(err)
	}
	var differences []string
	err = json.Unmarshal(node(t, "compare.js", input), &differences)
	if err != nil || len(differences) != len(scripts) {
		t.Fatalf("got %d results for %d scripts: %v", len(differences), len(scripts), err)
	}
	return differences
}

func compareWithXterm(t *testing.T, scripts []*script) {
	t.Helper()
	for _, sc := range scripts {
		sc.repaint(t)
	}
	for i, difference := range xtermDifferences(t, scripts) {
		if difference != "" {
			t.Errorf("%s: %s", scripts[i].name, difference)
		}
	}
}

func recording(t testing.TB, name string) string {
	output, err := os.ReadFile("testdata/" + name + ".ansi")
	if err != nil {
		t.Fatal(err)
	}
	return string(output)
}

var recordings = []string{"vim", "top", "less", "cjk"} // all made at 80 by 24

func TestRecordingsMatchXterm(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	var scripts []*script
	for _, name := range recordings {
		sc, output := &script{name: name, Size: standard}, recording(t, name)
		sc.add(random, output, len(output)/25)
		scripts = append(scripts, sc)
	}
	compareWithXterm(t, scripts)
}

func TestEveryCutMatchesXterm(t *testing.T) {
	t.Parallel()
	var scripts []*script
	for name, output := range map[string]string{
		"characters":       "€e\u0301\u0302世\u0301🚢—\x1b[m\u0301x",
		"malformed UTF-8":  "a\xffb\xe2\x82c\xc0\x80\xed\xa0\x80\xef\xbb\xbfd\xf4\x90\x80\x80e",
		"repeat":           "\x1b[31m-\x1b[12b世\x1b[2b\x1b[4h\x1b[Hab\x1b[2b",
		"pending wrap":     "12345678\x1b[1mx\r\n123456世\x1b[1Ky",
		"colours":          "\x1b[38:2::1:2:3;48:5:9ma\x1b[4:3;58;2;4;5;6mb\x1b[0;21;38;5mc\x1b[38;2:1:2:3:4;1md",
		"titles":           "\x1b]0;港\x07a\x1b]2;b;c\x1b\\d\x1b]2;no\x18e\u009d2;f\u009c\x1b]1;icon\x07",
		"queries":          "\x1b[6n\x1b[c\x1b[>c\x1b[?1$p\x1bP$qm\x1b\\\x1b]11;?\x07\x07\x1b]52;c;aGk=\x07a",
		"strings":          "\x1bPq#0é\x1b\\a\x1b_G\x07b\x1b\\c\x1bXd\u009ce",
		"broken sequences": "\x1b[1?2Ha\x1b[2\n;3Hb\x1b[1é\x1b[1 !qc\x1b((0q\x1b[3\x1ad\x1b[1\x7fC",
		"many parameters":  "\x1b[" + strings.Repeat("1;", 31) + "32;44:1ma\x1b[4" + strings.Repeat(":", 33) + "3;7mb",
		"charsets":         "\x1b)0\x0elqk\x0fq\x1b7\x1b(0q\x1b8q\x0fq\x1b*A\x1bn#",
		"saved cursor":     "\n\n\n\n\x1b[32m\x1b7\x1b[m\x1b[3J\n\n\n\x1b8a\n\n\n\n\n\x1b8b",
		"origin":           "\x1b[2;3r\x1b[?6h12345678\x1b[mab\x1b[Hc\n\n\x1b[?6ld",
		"no autowrap":      "\x1b[?7l123456789ab世\x1b[?7hcd",
	} {
		sc := &script{name: name, Size: protocol.Size{Cols: 8, Rows: 3}}
		sc.add(rand.New(rand.NewPCG(1, 1)), output, 1)
		scripts = append(scripts, sc)
	}
	compareWithXterm(t, scripts)
}

func TestFullScrollbackMatchesXterm(t *testing.T) {
	t.Parallel()
	sc := &script{name: "scrollback", Size: protocol.Size{Cols: 12, Rows: 5}}
	for _, size := range []protocol.Size{sc.Size, {Cols: 7, Rows: 3}, {Cols: 30, Rows: 9}} {
		var output strings.Builder
		for i := range 400 {
			fmt.Fprintf(&output, "\x1b[3%dm%d is a line that wraps, 世界\r\n", i%8, i)
		}
		sc.Steps = append(sc.Steps, step{Size: &size}, step{Output: []byte(output.String())})
	}
	compareWithXterm(t, []*script{sc})
}

func TestRandomOutputMatchesXterm(t *testing.T) {
	t.Parallel()
	var scripts []*script
	for seed := range *seeds {
		scripts = append(scripts, randomScript(seed))
	}
	compareWithXterm(t, scripts)
}

func TestComparisonNoticesWrongRepaints(t *testing.T) {
	t.Parallel()
	const output = "a\x1b[?1006h"
	faults := []string{
		"b", "\x1b[1m", "\x1b[?1006l", "\x1b[6n", "\x07", "\x1b]2;x\x07", "\x1b7", "\x1b[2;3r\x1b[C", "\x1b[",
	}
	var scripts []*script
	for _, fault := range faults {
		repaint := append(screenOf(standard, output).Repaint(), fault...)
		steps := []step{{Output: []byte(output), Repaint: repaint}, {Output: []byte("z")}}
		scripts = append(scripts, &script{Size: standard, Steps: steps})
	}
	for i, difference := range xtermDifferences(t, scripts) {
		if difference == "" {
			t.Errorf("a repaint followed by %q passed", faults[i])
		}
	}
}

func TestWidthsMatchXterm(t *testing.T) {
	t.Parallel()
	want, err := format.Source(node(t, "widths.js", nil))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("width_table.go"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("width_table.go is out of date: run go generate (read error: %v)", err)
	}
	for i, run := range widthRuns[1:] {
		if runeWidth(run.first) != int(run.width) || runeWidth(run.first-1) != int(widthRuns[i].width) {
			t.Errorf("wrong width at or before %U", run.first)
		}
	}
}
