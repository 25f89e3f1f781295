package protocol

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// golden is an entry of golden/frames.json; the README beside it explains the keys.
type golden struct {
	Name, Direction, Expect string
	Text, Hex               *string
	Frame                   map[string]any

	message []byte
}

func readGolden(t testing.TB) []golden {
	t.Helper()
	content, err := os.ReadFile("golden/frames.json")
	if err != nil {
		t.Fatal(err)
	}
	var all []golden
	if err := json.Unmarshal(content, &all); err != nil {
		t.Fatal(err)
	}
	for i, g := range all {
		if (g.Text == nil) == (g.Hex == nil) {
			t.Fatalf("%s needs either text or hex", g.Name)
		}
		if g.Text != nil {
			all[i].message = []byte(*g.Text)
			continue
		}
		all[i].message, err = hex.DecodeString(*g.Hex)
		if err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func object(t *testing.T, text []byte) (fields map[string]any) {
	t.Helper()
	if err := json.Unmarshal(text, &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

func known(t FrameType) bool {
	return slices.Contains(controlTypes, t) || slices.Contains(dataKinds, t)
}

func TestGoldenFrames(t *testing.T) {
	for _, g := range readGolden(t) {
		t.Run(g.Name, func(t *testing.T) {
			frame, err := DecodeFrame(g.message, g.Hex != nil)
			switch {
			case g.Expect == "malformed":
				if !errors.Is(err, ErrInvalidFrame) || AsProblem(err).CloseCode() != CloseBadRequest {
					t.Errorf("got %+v, %v; want invalid_frame", frame, err)
				}
			case err != nil:
				t.Error(err)
			case g.Expect == "unknown":
				if known(frame.Type) {
					t.Errorf("read as %s", frame.Type)
				}
			case g.Expect == "roundtrip", g.Expect == "decode":
				g.compare(t, frame)
			default:
				t.Errorf("unknown expectation %q", g.Expect)
			}
		})
	}
}

func (g golden) compare(t *testing.T, frame *Frame) {
	message, isBinary, err := frame.Encode()
	if err != nil || isBinary != (g.Hex != nil) {
		t.Fatalf("encoded as binary %t, %v", isBinary, err)
	}
	var fields map[string]any
	var same bool
	if isBinary {
		fields = map[string]any{
			"type": string(frame.Type), "channel": float64(frame.Channel),
			"offset": float64(frame.Offset), "data_hex": hex.EncodeToString(frame.Data),
		}
		same = bytes.Equal(message, g.message)
	} else {
		fields = object(t, message)
		same = reflect.DeepEqual(fields, object(t, g.message))
	}
	if !reflect.DeepEqual(fields, g.Frame) {
		t.Errorf("decoded %v\nwant    %v", fields, g.Frame)
	}
	if g.Expect == "roundtrip" && !same {
		t.Errorf("encoded %q\nwant    %q", message, g.message)
	}
}

// readSpec returns the text under a heading of docs/reference/protocol.md, up to the next.
func readSpec(t *testing.T, heading string) string {
	t.Helper()
	spec, err := os.ReadFile("../docs/reference/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, found := strings.Cut(string(spec), "# "+heading)
	if !found {
		t.Fatalf("the specification has no heading %q", heading)
	}
	section, _, _ = strings.Cut(section, "\n#")
	return section
}

func TestSpecificationCodeAndGoldenFramesListTheSameTypes(t *testing.T) {
	firstCell := regexp.MustCompile("(?m)^\\| (`[^|]+`) \\|")
	var specified, examples []string
	for _, direction := range []string{"client", "server"} {
		table, _, _ := strings.Cut(readSpec(t, "Sent by the "+direction), "| Option |")
		for _, cell := range firstCell.FindAllStringSubmatch(table, -1) {
			for name := range strings.SplitSeq(strings.ReplaceAll(cell[1], "`", ""), ", ") {
				specified = append(specified, direction+" "+name)
				if !known(FrameType(name)) {
					t.Errorf("the code lacks %s", name)
				}
			}
		}
	}
	if want := len(controlTypes) + len(dataKinds); len(specified) != want {
		t.Errorf("the specification has %d types and the code %d", len(specified), want)
	}
	for _, g := range readGolden(t) {
		if g.Expect == "roundtrip" {
			examples = append(examples, g.Direction+" "+g.Frame["type"].(string))
		}
	}
	slices.Sort(specified)
	slices.Sort(examples)
	examples = slices.Compact(examples)
	if !slices.Equal(specified, examples) {
		t.Errorf("specified %q\nexamples  %q", specified, examples)
	}
}

func FuzzDecodeFrame(f *testing.F) {
	for _, g := range readGolden(f) {
		f.Add(g.message, g.Hex != nil)
	}
	f.Fuzz(func(t *testing.T, message []byte, isBinary bool) {
		frame, err := DecodeFrame(message, isBinary)
		if err != nil {
			if !errors.Is(err, ErrInvalidFrame) || len(err.Error()) > 1024 {
				t.Fatalf("want a short invalid_frame problem, got %v", err)
			}
			return
		}
		if !known(frame.Type) {
			return
		}
		encoded, binary, err := frame.Encode()
		if err != nil || binary != isBinary || isBinary && !bytes.Equal(encoded, message) {
			t.Fatalf("encoded as %q, binary %t, %v", encoded, binary, err)
		}
		again, err := DecodeFrame(encoded, binary)
		if err != nil {
			t.Fatalf("%q: %v", encoded, err)
		}
		if twice, _, err := again.Encode(); err != nil || !bytes.Equal(twice, encoded) {
			t.Fatalf("%q became %q, %v", encoded, twice, err)
		}
	})
}
