package tools

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
)

func pngOf(size int) protocol.CellEvent {
	data, _ := json.Marshal(append([]byte("\x89PNG\r\n\x1a\n"), make([]byte, size)...))
	return protocol.CellEvent{Type: protocol.CellEventResult, Result: protocol.CellResult{protocol.MIMEPNG: data}}
}

// runScripted returns what a model gets of a cell that has these events.
func runScripted(t *testing.T, events ...protocol.CellEvent) (text string, images []mcp.Content) {
	end := protocol.CellEvent{Type: protocol.CellEventEnd, Cell: &protocol.Cell{Status: protocol.CellOK}}
	session := connect(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, event := range append(events, end) {
			data, _ := json.Marshal(event)
			fmt.Fprintf(w, "data: %s\n\n", data)
		}
	})
	arguments := map[string]string{"session": "s_1", "code": "x"}
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "run_code", Arguments: arguments})
	must(t, err)
	return result.Content[0].(*mcp.TextContent).Text, result.Content[1:]
}

func TestAChartComesAsAnImageOnlyIfItIsOne(t *testing.T) {
	noImage := protocol.CellResult{protocol.MIMEPNG: []byte(`"bm8="`), protocol.MIMEText: []byte(`"<Broken>"`)}
	text, images := runScripted(t, pngOf(1), protocol.CellEvent{Type: protocol.CellEventResult, Result: noImage})
	if text != "ok\n--- results ---\n[image 1]\n<Broken>" || len(images) != 1 {
		t.Fatalf("got %q and %d images", text, len(images))
	}
	if image := images[0].(*mcp.ImageContent); image.MIMEType != protocol.MIMEPNG || len(image.Data) != 9 {
		t.Errorf("the image is %+v", image)
	}
}

func TestACellIsCutToSuitAModel(t *testing.T) {
	long := "\x1b[31mfirst" + strings.Repeat("é", outputBytes) + "last"
	quoted, _ := json.Marshal(long)
	events := append(slices.Repeat([]protocol.CellEvent{pngOf(1)}, cellImages+1), pngOf(imageBytes),
		protocol.CellEvent{Type: protocol.CellEventStdout, Text: long},
		protocol.CellEvent{Type: protocol.CellEventResult, Result: protocol.CellResult{protocol.MIMEText: quoted}},
		protocol.CellEvent{Type: protocol.CellEventError, Error: &protocol.CellError{Name: "E", Value: long}})
	text, images := runScripted(t, events...)
	if len(images) != cellImages || len(text) > 3*outputBytes+500 || strings.Contains(text, "\x1b") {
		t.Errorf("got %d images and %d bytes", len(images), len(text))
	}
	for part, want := range map[string]int{"first": 3, "last": 3, "bytes omitted": 3, "image is left out": 2} {
		if got := strings.Count(text, part); got != want {
			t.Errorf("%q occurs %d times, want %d", part, got, want)
		}
	}
}

// hangingCell is an API whose cell runs on when its caller gives up, as the back end's does.
type hangingCell struct {
	API
	giveUp               func()
	running, interrupted string
}

func (h *hangingCell) RunCode(
	ctx context.Context, _ string, r protocol.CodeRequest, _ int,
) (*protocol.Execution, error) {
	h.running = r.ID
	h.giveUp()
	return nil, ctx.Err()
}

func (h *hangingCell) InterruptCell(ctx context.Context, _, cell string) error {
	if ctx.Err() == nil {
		h.interrupted = cell
	}
	return ctx.Err()
}

func TestCancellingACallInterruptsItsCell(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	api := &hangingCell{giveUp: cancel}
	_, err := tools{api}.runCode(ctx, codeInput{})
	if err == nil || api.running == "" || api.interrupted != api.running {
		t.Errorf("got %v; cell %q ran, and %q was interrupted", err, api.running, api.interrupted)
	}
}
