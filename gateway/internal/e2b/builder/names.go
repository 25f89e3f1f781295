// Package builder serves E2B's routes for templates.
package builder

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/protocol"
)

const defaultTemplate = "default"

// builtIn has Berth's names for E2B's own templates.
var builtIn = map[string]string{"": defaultTemplate, "base": defaultTemplate, "code-interpreter-v1": "data"}

// Name returns Berth's name for what an SDK calls a template, which may also be a snapshot.
func Name(reference string) string {
	name := strings.TrimSuffix(reference, ":default")
	return cmp.Or(builtIn[name], name)
}

// Resolve returns a request for a session from the template that an SDK names, or else from the snapshot.
func Resolve(ctx context.Context, caller *backend.Caller, reference string) (protocol.CreateRequest, error) {
	name := Name(reference)
	if name == defaultTemplate {
		return protocol.CreateRequest{Template: name}, nil
	}
	_, err := caller.Template(ctx, name, 0)
	if !errors.Is(err, protocol.ErrTemplateNotFound) {
		return protocol.CreateRequest{Template: name}, err
	}
	if name == "data" {
		return protocol.CreateRequest{}, protocol.ErrTemplateNotFound.Errorf(
			"template %s is Berth's template data, which has not been built; run `berth template build data`", reference)
	}
	_, err = caller.Snapshot(ctx, name)
	if errors.Is(err, protocol.ErrSnapshotNotFound) {
		err = protocol.ErrTemplateNotFound.Errorf(
			"there is no template or snapshot %s; build it with Template.build, or `berth template build`", name)
	}
	return protocol.CreateRequest{Snapshot: name}, err
}
