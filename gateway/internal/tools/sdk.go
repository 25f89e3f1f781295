package tools

import (
	"bytes"
	"context"
	"io"
	"io/fs"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// NewServer returns a server whose tools can do what the client's token can.
func NewServer(c *client.Client, version string) *mcp.Server { return NewServerFor(sdk{c}, version) }

// sdk is a client as an [API]. It only spells out the options of those calls that take some.
type sdk struct{ *client.Client }

func (s sdk) ListSessions(ctx context.Context, limit int) (*protocol.SessionList, error) {
	return s.Client.ListSessions(ctx, client.ListOptions{Limit: limit})
}

func (s sdk) Wait(ctx context.Context, session, id string, most int) (*protocol.Result, error) {
	return s.Client.Wait(ctx, session, id, client.WaitOptions{MaxOutput: most})
}

func (s sdk) Output(ctx context.Context, session, id string, of protocol.Stream, from int64) (io.ReadCloser, error) {
	return s.Client.Output(ctx, session, id, client.OutputOptions{Stream: of, Offset: from})
}

func (s sdk) ReadFile(ctx context.Context, session, path string, offset int64) (io.ReadCloser, int64, error) {
	file, err := s.Client.ReadFile(ctx, session, path, client.WithRange(offset, 0))
	if err != nil {
		return nil, 0, err
	}
	return file, file.Size, nil
}

func (s sdk) WriteFile(
	ctx context.Context, session, path string, content []byte, mode fs.FileMode,
) (*protocol.FileInfo, error) {
	var options []client.FileOption
	if mode != 0 {
		options = append(options, client.WithMode(mode))
	}
	return s.Client.WriteFile(ctx, session, path, bytes.NewReader(content), options...)
}

func (s sdk) ListFolder(ctx context.Context, session, path string) (*protocol.FileList, error) {
	var list protocol.FileList
	for file, err := range s.Files(ctx, session, path) {
		if err != nil {
			return nil, err
		}
		list.Files = append(list.Files, *file)
		if len(list.Files) > listedFiles {
			break
		}
	}
	return &list, nil
}
