//go:build linux

package build

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/dockerignore"
	"github.com/berth-sh/berth/protocol/text"
	"github.com/berth-sh/berth/vmhost/internal/image"
)

// openContext takes the context's Dockerfile if there is no other source, and drops the files that are ignored.
func (b *Build) openContext(ctx context.Context) (err error) {
	uploaded := b.context
	if uploaded == nil {
		return nil
	}
	ignoreFile := protocol.IgnoreFileName
	if b.From+b.Image+b.Dockerfile == "" && b.uploaded == nil {
		if uploaded.Has(protocol.OwnIgnoreFileName) {
			ignoreFile = protocol.OwnIgnoreFileName
		}
		if b.Dockerfile, err = uploaded.Text(protocol.DockerfileName); err != nil {
			return err
		}
	}
	if b.Ignore == "" {
		if b.Ignore, err = uploaded.Text(ignoreFile); err != nil {
			return err
		}
	}
	if err := b.Validate(); err != nil {
		return err
	}
	b.Dockerfile = text.Decode(b.Dockerfile)
	b.context = b.storage.Empty()
	patterns, err := dockerignore.Parse(b.Ignore)
	if err != nil {
		return err
	}
	kept := image.Copy{From: uploaded, Sources: []string{"/"}, To: "/", Exclude: patterns}
	return dockerignore.Refusal(b.context.Copy(ctx, kept))
}

// checkInContext notes that the build uses its context, and refuses a path that is not in it.
func (b *Build) checkInContext(ctx context.Context, patterns ...string) error {
	if len(patterns) == 0 {
		return nil
	}
	if b.context == nil {
		return fmt.Errorf("%.200q would come from the context, and none was sent", patterns[0])
	}
	b.usedContext = true
	_, err := b.context.Find(ctx, patterns)
	if err != nil && !errors.Is(err, image.ErrNotThere) {
		return err
	}
	for _, pattern := range patterns {
		if err := b.context.CheckInside(ctx, pattern); err != nil {
			return err
		}
	}
	if err != nil {
		return fmt.Errorf("%w in the context, or %s leaves it out", err, protocol.IgnoreFileName)
	}
	return nil
}
