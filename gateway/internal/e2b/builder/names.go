package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/protocol"
)

const (
	defaultTemplate = "default"
	dataTemplate    = "data"
)

// builtIn has Berth's names for E2B's own templates.
var builtIn = map[string]string{"base": defaultTemplate, "code-interpreter-v1": dataTemplate}

// reference is what an SDK calls a template or a snapshot, with Berth's name for it.
type reference struct {
	text, name, tag string
}

// parseReference drops a team, as in team/name:tag. A caller has only its tenant's templates, and the shared ones.
func parseReference(text string) reference {
	name, tag, tagged := strings.Cut(text[strings.LastIndex(text, "/")+1:], ":")
	if !tagged {
		tag = protocol.DefaultTag
	}
	return reference{text: text, name: cmp.Or(builtIn[name], name), tag: tag}
}

// Name returns Berth's name for what an SDK calls a template, which may also be a snapshot.
func Name(text string) string { return parseReference(text).name }

// latest returns the newest version, whatever the tag.
func (r reference) latest(ctx context.Context, caller *backend.Caller) (*protocol.Template, error) {
	switch {
	case r.name == defaultTemplate: // a host may have to fetch its files to describe it
		return &protocol.Template{Name: r.name, Shared: true}, nil
	case !protocol.ValidName(r.name):
		return nil, r.missing()
	}
	latest, err := caller.Template(ctx, r.name, 0)
	if errors.Is(err, protocol.ErrTemplateNotFound) {
		return nil, r.missing()
	}
	return latest, err
}

func (r reference) missing() error {
	if r.name == dataTemplate {
		return protocol.ErrTemplateNotFound.Errorf(
			"template %.200q is Berth's template data, which has not been built; run `berth template build data`",
			r.text)
	}
	return protocol.ErrTemplateNotFound.Errorf(
		"there is no template %.200q; build it with Template.build, or `berth template build`", r.text)
}

// find returns the version that has the tag.
func (r reference) find(ctx context.Context, caller *backend.Caller) (*protocol.Template, error) {
	latest, err := r.latest(ctx, caller)
	if err != nil {
		return nil, err
	}
	version, found := versionOf(latest, r.tag)
	switch {
	case !found:
		return nil, protocol.ErrTemplateNotFound.Errorf("template %s has no tag %.80q", r.name, r.tag)
	case version == latest.Version:
		return latest, nil
	}
	return caller.Template(ctx, r.name, version)
}

// versionOf also takes "latest" and the number of a version, unless they are tags.
func versionOf(latest *protocol.Template, tag string) (version int, found bool) {
	for _, known := range latest.Tags {
		if known.Name == tag {
			return known.Version, true
		}
	}
	if tag == "latest" || tag == protocol.DefaultTag && latest.Name == defaultTemplate {
		return latest.Version, true
	}
	version, err := strconv.Atoi(tag)
	return version, err == nil && version > 0
}

// pinned returns what Berth calls that very version.
func pinned(t *protocol.Template) string {
	if t.Version == 0 {
		return t.Name
	}
	return fmt.Sprintf("%s:%d", t.Name, t.Version)
}

// Resolve returns a request for a session from the template that an SDK names, of the size that it was built for,
// or else from the snapshot.
func Resolve(ctx context.Context, caller *backend.Caller, text string) (protocol.CreateRequest, error) {
	r := parseReference(cmp.Or(text, defaultTemplate))
	found, missing := r.find(ctx, caller)
	if missing == nil {
		return protocol.CreateRequest{Template: pinned(found), Limits: found.Recipe.Limits.AsLimits()}, nil
	}
	if !errors.Is(missing, protocol.ErrTemplateNotFound) || !r.mayBeSnapshot() {
		return protocol.CreateRequest{}, missing
	}
	_, err := caller.Snapshot(ctx, r.name)
	if errors.Is(err, protocol.ErrSnapshotNotFound) {
		return protocol.CreateRequest{}, missing
	}
	return protocol.CreateRequest{Snapshot: r.name}, err
}

// CheckSnapshotName refuses the name of a template, or of one of E2B's own that is yet to be built.
// Such a snapshot could not be used, and deleting it would delete the template.
func CheckSnapshotName(ctx context.Context, caller *backend.Caller, name string) error {
	if !protocol.ValidName(name) {
		return nil // the host makes one up, or refuses it
	}
	r := parseReference(name)
	_, err := r.latest(ctx, caller)
	switch {
	case err == nil || !r.mayBeSnapshot():
		return protocol.ErrNameTaken.Errorf("%s is the name of a template; choose another", name)
	case errors.Is(err, protocol.ErrTemplateNotFound):
		return nil
	}
	return err
}

func (r reference) mayBeSnapshot() bool {
	return protocol.ValidName(r.name) && r.tag == protocol.DefaultTag && r.name != dataTemplate
}

func hasSnapshot(ctx context.Context, caller *backend.Caller, name string) (bool, error) {
	_, err := caller.Snapshot(ctx, name)
	if errors.Is(err, protocol.ErrSnapshotNotFound) {
		return false, nil
	}
	return err == nil, err
}
