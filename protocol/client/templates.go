package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"

	"github.com/berth-sh/berth/protocol"
)

// BuildOptions goes with a recipe. Every field is optional.
type BuildOptions struct {
	// Shared is for a template that every tenant may use.
	Shared      bool
	Credentials protocol.RegistryCredentials
	// Isolation is that of the machines that build it. Its sessions may have either.
	Isolation protocol.Isolation
	// Image is a tar of an OCI layout or from `docker save`, for a recipe that names no source.
	// Kernel is a bzImage or a vmlinux. A rebuild takes neither.
	Image, Kernel io.Reader
	// Folder is the context: the files that a Dockerfile or a recipe may copy. What its .dockerignore file lists is
	// not sent. A recipe with no source builds its Dockerfile. Context is the same as a tar. A rebuild takes neither.
	Folder  string
	Context io.Reader
	// Ignore, unless empty, is read in place of the context's .dockerignore file.
	Ignore  string
	Secrets protocol.BuildSecrets
	// NoCache runs every step of a Dockerfile.
	NoCache bool
	// Progress gets each step and its output.
	Progress func(protocol.BuildEvent)
}

// templateRequest takes "name" or "name:3".
func templateRequest(op *protocol.Operation, template string, shared bool) (request, error) {
	name, version, err := protocol.ParseTemplate(template)
	r := newRequest(op, name)
	setQuery(r, "version", version)
	setQuery(r, "shared", shared)
	return r, err
}

// Templates returns the latest version of each template that the caller may use, without its contents.
func (c *Client) Templates(ctx context.Context) ([]protocol.Template, error) {
	open := func(p *protocol.TemplateList) ([]protocol.Template, string) { return p.Templates, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpListTemplates), open))
}

// Template returns "name" or "name:3" with its contents. With shared, it passes over the tenant's own of that name.
func (c *Client) Template(ctx context.Context, template string, shared bool) (*protocol.Template, error) {
	r, err := templateRequest(protocol.OpGetTemplate, template, shared)
	if err != nil {
		return nil, err
	}
	return fetch[protocol.Template](ctx, c, r)
}

// DeleteTemplate deletes "name:3", or every version of "name". Its sessions go on working.
func (c *Client) DeleteTemplate(ctx context.Context, template string, shared bool) error {
	r, err := templateRequest(protocol.OpDeleteTemplate, template, shared)
	if err != nil {
		return err
	}
	return c.send(ctx, r)
}

// ChangeTags removes some, and points others at "name:3", or at the latest version of "name".
func (c *Client) ChangeTags(
	ctx context.Context, template string, shared bool, change protocol.TagChange,
) (*protocol.Template, error) {
	r, err := templateRequest(protocol.OpChangeTags, template, shared)
	if err != nil {
		return nil, err
	}
	return fetch[protocol.Template](ctx, c, r.with(change))
}

// BuildTemplate makes the next version of a name. Ending ctx stops the build.
func (c *Client) BuildTemplate(
	ctx context.Context, name string, recipe protocol.Recipe, o BuildOptions,
) (*protocol.Template, error) {
	r := newRequest(protocol.OpBuildTemplate, name)
	body := protocol.BuildRequest{
		Recipe: recipe, Credentials: o.Credentials, Secrets: o.Secrets, NoCache: o.NoCache, Ignore: o.Ignore,
	}
	if o.Folder != "" {
		if o.Context != nil {
			return nil, protocol.ErrInvalidRequest.Errorf("give a folder or a context, not both")
		}
		packed, err := packContext(o.Folder, &body)
		if err != nil {
			return nil, err
		}
		defer packed.Close()
		o.Context = packed
	}
	if o.Image == nil && o.Kernel == nil && o.Context == nil {
		return c.build(ctx, r.with(body), o)
	}
	plain, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	// The form's own lines are written ahead, to go between the contents.
	var lines bytes.Buffer
	var pieces []io.Reader
	form := multipart.NewWriter(&lines)
	for i, content := range []io.Reader{bytes.NewReader(plain), o.Kernel, o.Context, o.Image} {
		if content != nil {
			_, _ = form.CreateFormField([]string{"recipe", "kernel", "context", "image"}[i]) // a buffer takes all
			pieces = append(pieces, bytes.NewReader(bytes.Clone(lines.Bytes())), content)
			lines.Reset()
		}
	}
	_ = form.Close()
	r.upload = newUpload(io.MultiReader(append(pieces, &lines)...))
	return c.build(ctx, r, o)
}

// RebuildTemplate makes the next version of a name from the recipe of its latest, with security updates.
func (c *Client) RebuildTemplate(ctx context.Context, name string, o BuildOptions) (*protocol.Template, error) {
	if o.Image != nil || o.Kernel != nil || o.Context != nil || o.Folder != "" {
		return nil, protocol.ErrInvalidRequest.Errorf("a rebuild takes no image, kernel or context")
	}
	body := protocol.RebuildRequest{Credentials: o.Credentials, Secrets: o.Secrets}
	return c.build(ctx, newRequest(protocol.OpRebuildTemplate, name).with(body), o)
}

// build follows a build to its end.
func (c *Client) build(ctx context.Context, r request, o BuildOptions) (*protocol.Template, error) {
	if err := protocol.CheckName("template", r.ids[0]); err != nil {
		return nil, err
	}
	setQuery(r, "shared", o.Shared)
	setQuery(r, "isolation", o.Isolation)
	resp, err := c.stream(ctx, r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	limited := &io.LimitedReader{R: resp.Body}
	events := json.NewDecoder(limited)
	for {
		var event protocol.BuildEvent
		limited.N = maxResponseBytes
		switch err := events.Decode(&event); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			cut := protocol.ErrInterrupted.Errorf(
				"the build's answer broke off, so it may or may not have made a version")
			return nil, fmt.Errorf("%w: %w", cut, err)
		case event.Problem != nil:
			return nil, event.Problem
		case event.Template != nil:
			return event.Template, nil
		case o.Progress != nil && event != protocol.BuildEvent{}:
			o.Progress(event)
		}
	}
}
