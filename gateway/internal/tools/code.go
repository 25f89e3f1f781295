package tools

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// What a model gets of one cell's results. Their text together has outputBytes, and so does the error.
const (
	cellImages      = 8
	cellImagesBytes = 4 << 20
)

// interruptTimeout bounds the interrupt of a cell whose call was cancelled.
const interruptTimeout = 10 * time.Second

type codeInput struct {
	sessionInput
	Code           string `json:"code" jsonschema:"one cell; the value of its last expression is shown"`
	Language       string `json:"language,omitempty" jsonschema:"python by default, or javascript, typescript or bash"`
	Context        string `json:"context,omitempty" jsonschema:"one word that names a separate set of variables"`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty" jsonschema:"interrupt it then; 45 by default, 600 at most"`
}

func (t tools) runCode(ctx context.Context, in codeInput) ([]mcp.Content, error) {
	if longest := int(longestWait.Seconds()); in.TimeoutSeconds < 0 || in.TimeoutSeconds > longest {
		return nil, fmt.Errorf("timeout_seconds must be from 1 to %d; use run_command for longer work", longest)
	}
	request := protocol.CodeRequest{
		ID: client.NewCellID(), Code: in.Code, Language: protocol.Language(in.Language), Context: in.Context,
		Timeout: new(protocol.Duration(cmp.Or(time.Duration(in.TimeoutSeconds)*time.Second, usualWait))),
	}
	execution, err := t.RunCode(ctx, in.Session, request, protocol.MaxResultBytes)
	if err != nil && ctx.Err() != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptTimeout)
		defer cancel()
		_ = t.InterruptCell(ctx, in.Session, request.ID) // nobody is left to tell, and its timeout will stop it
	}
	if err != nil {
		return nil, err
	}
	texts, images := splitResults(execution.Results)
	return append([]mcp.Content{textf("%s", reportCell(execution, texts))}, images...), nil
}

// splitResults returns the text of each result, which for an image says whether it is among those returned.
func splitResults(results []protocol.CellResult) (texts []string, images []mcp.Content) {
	room := cellImagesBytes
	for _, result := range results {
		image := imageOf(result)
		switch {
		case image == nil:
			texts = append(texts, result.Summary())
		case len(image.Data) > imageBytes:
			texts = append(texts, "[an image is left out: draw it smaller]")
		case len(images) == cellImages || len(image.Data) > room:
			texts = append(texts, "[an image is left out: show fewer in one cell]")
		default:
			room -= len(image.Data)
			images = append(images, image)
			texts = append(texts, fmt.Sprintf("[image %d]", len(images)))
		}
	}
	return texts, images
}

// imageOf goes by the bytes, since a model's API refuses a whole request for one image of the wrong type.
func imageOf(result protocol.CellResult) *mcp.ImageContent {
	for _, mime := range imageTypes {
		data := result.Bytes(mime)
		if kind := http.DetectContentType(data); slices.Contains(imageTypes, kind) {
			return &mcp.ImageContent{Data: data, MIMEType: kind}
		}
	}
	return nil
}

// reportCell is a cell as a model reads it best: how it ended, and then only the parts that have something.
func reportCell(e *protocol.Execution, results []string) string {
	var text strings.Builder
	text.WriteString(string(e.Status))
	if e.Status == protocol.CellTimedOut {
		text.WriteString(": give it a larger timeout_seconds")
	}
	failure := ""
	if e.Error != nil {
		failure = e.Error.Report()
	}
	for _, part := range [][2]string{
		{"stdout", e.Stdout}, {"stderr", e.Stderr}, {"results", strings.Join(results, "\n")}, {"error", failure},
	} {
		if part[1] != "" {
			shown := protocol.HeadAndTail(stripEscapes(part[1]), outputBytes)
			fmt.Fprintf(&text, "\n--- %s ---\n%s", part[0], strings.TrimSuffix(shown, "\n"))
		}
	}
	if e.Restarted {
		text.WriteString("\n[the variables of earlier cells were lost before this one]")
	}
	if e.KernelEnded {
		text.WriteString("\n[the kernel ended, and its variables are lost]")
	}
	if e.Truncated {
		text.WriteString("\n[some output or results are left out: show less, or write it to a file]")
	}
	return text.String()
}
