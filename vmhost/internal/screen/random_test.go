package screen

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

var seeds = flag.Uint64("seeds", 120, "how many random scripts to run")

// The pieces of random output. Each # becomes a small number.
//
// They steer around faults of xterm.js that no repaint could reproduce: it keeps
// half of a wide character after inserting into it or with autowrap off, mixes up
// combining marks when it wraps anew, and throws on ED 1 in the last cell.
var (
	commonPieces = []string{
		"a", "hello", "lqk x", "the quick brown fox jumps over", " ", "-\x1b[#b", "e\u0301",
		"\r\n", "\r\n", "\r\n", "\n", "\r", "\b", "\t", "\x1bD", "\x1bE", "\x1bM",
		"\x1b[#A", "\x1b[#B", "\x1b[#C", "\x1b[#D", "\x1b[#E", "\x1b[#F", "\x1b[#G", "\x1b[#;#H", "\x1b[#d", "\x1b[#e",
		"\x1b[#I", "\x1b[#Z", "\x1b[J", "\x1b[D\x1b[1J", "\x1b[2J", "\x1b[3J", "\x1b[K", "\x1b[1K", "\x1b[2K",
		"\x1b[#X", "x\x1b[#@", "\x1b[#P", "\x1b[#L", "\x1b[#M", "\x1b[#S", "\x1b[#T", "\x1b[#;#r", "\x1b[r",
		"\x1b[m", "\x1b[m", "\x1b[#m", "\x1b[22;23;24m", "\x1b[25;27;28;29m", "\x1b[31;42m", "\x1b[95;103m", "\x1b[39m",
		"\x1b[49m", "\x1b[53m",
		"\x1b[38;5;#m", "\x1b[48;2;#;#;#m", "\x1b[4:3;58:5:#mcurly\x1b[m",
		"\x1b[C\x1b7", "\x1b8\x0f", "\x1b[C\x1b[s", "\x1b[u\x0e", "\x1b[C\x1b[?1049h", "\x1b[?1049l\x0f", "\x1b[?47h",
		"\x1b[?1047l",
		"\x1b[4h", "\x1b[4l", "\x1b[20h", "\x1b[20l", "\x1b[?45h\b\b", "\x1b[?45l", "\x1b[?25l", "\x1b[?25h",
		"\x1b[?1;1002;1006;2004h", "\x1b[?1004;1000;12h", "\x1b[?1;1000;1006;1004;12l", "\x1b=", "\x1b>", "\x1b[0 q",
		"\x1b[3 q", "\x1b[6 q",
		"\x1b(0", "\x1b(B", "\x1b)0\x0e", "\x0f", "\x1b]2;title #\x07", "\x1b[6n", "\x1b[!p",
		"\x1b[?6h\x1b[#;#Horigin\x1b[#A\n\x1bM\x1b[#Gx\x1b[?6l",
	}
	widePieces   = []string{"世", "世界の港", "a世b界", "🚢\x1b[#b", "世界世界世界世界世界"}
	narrowPieces = []string{
		"\x1b[?7l", "\x1b[?7h", "\x1b[#@", "\x1b[# @", "\x1b[# A", "\x1b[#'}", "\x1b[#'~",
		"\x1b[1\"q", "\x1b[\"q", "\x1b[?J", "\x1b[?1K", "\x1b[?2K",
	}
	fixedSizePieces = []string{
		"\x1b7", "\x1b[?1049h", "\x1bH", "\x1b[g", "\x1b[3g", "\x1bc", "\x1b[24m\x1b#8", "o\u0302\u0323",
	}
)

func randomOutput(random *rand.Rand, pieces []string, n int) string {
	var output strings.Builder
	for range n {
		piece := pieces[random.IntN(len(pieces))]
		for !strings.Contains(piece, "\x1b#") && strings.Contains(piece, "#") {
			piece = strings.Replace(piece, "#", fmt.Sprint(random.IntN(10)), 1)
		}
		output.WriteString(piece)
	}
	return output.String()
}

func randomScript(seed uint64) *script {
	random := rand.New(rand.NewPCG(seed, 0))
	wide, fewestRows := seed%2 == 0, 1
	if wide {
		fewestRows = 2 // with one row, xterm.js pads the new line instead of the old
	}
	randomSize := func() protocol.Size {
		return protocol.Size{Cols: 2 + random.IntN(20), Rows: fewestRows + random.IntN(8)}
	}
	sc := &script{name: fmt.Sprint("seed ", seed), Size: randomSize()}
	pieces := append([]string{}, commonPieces...)
	if wide {
		for range 3 {
			pieces = append(pieces, widePieces...)
		}
	} else {
		pieces = append(pieces, narrowPieces...)
	}
	if seed%4 < 2 {
		sc.add(random, randomOutput(random, append(pieces, fixedSizePieces...), 150), 100)
		return sc
	}
	for range 4 {
		sc.add(random, randomOutput(random, pieces, 35), 100)
		// xterm.js may drop the wrong line below the cursor, and crops the cursor's line even through a character.
		prepare := "\x1b[?47l\x1b[C\x1b[J"
		if wide {
			prepare += "\r\x1b[J"
		}
		if random.IntN(3) == 0 {
			prepare += "\x1b[?1049h\x1b[Hon the\r\nalternate screen"
		}
		// A repaint holds only what is visible, but xterm.js hides what a resize crops from the
		// alternate screen. Like a real program, the script then starts that screen afresh.
		const afresh = "\x1b[C\x1b[?47h\x1b7\x1b[?47l\x1b[C\x1b7"
		size := randomSize()
		sc.Steps = append(sc.Steps, step{Output: []byte(prepare)}, step{Size: &size}, step{Output: []byte(afresh)})
	}
	return sc
}

// Here nothing is steered around, since the model is compared only with itself.
func TestStoringLosesNothing(t *testing.T) {
	t.Parallel()
	awkward := []string{
		"\u0301", "\u200d", "世", "世\b", "\x1b[#@", "\x1b[1J", "\x1b[?6h", "\x1b[?6l", "\x1b[?7h", "\x1b[21m",
		"\x1b8", "\x1b[?1049l", "\x1b(A", "\x1bo", "\x1b[", "\x1b]", "\x1bP", "\xe4", "\x18",
	}
	pieces := slices.Concat(commonPieces, widePieces, narrowPieces, fixedSizePieces, awkward, awkward)
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 1))
		randomSize := func() protocol.Size { return protocol.Size{Cols: 2 + random.IntN(8), Rows: 1 + random.IntN(5)} }
		sc := &script{name: fmt.Sprint("seed ", seed), Size: randomSize()}
		for range 4 {
			sc.add(random, randomOutput(random, pieces, 40), 40)
			size := randomSize()
			sc.Steps = append(sc.Steps, step{Size: &size})
		}
		sc.repaint(t)
	}
}
