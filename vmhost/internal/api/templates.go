//go:build linux

package api

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"mime/multipart"
	"net/http"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/build"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// buildHeartbeat keeps proxies from taking a quiet build for a dead one.
const buildHeartbeat = 15 * time.Second

// templateOwner returns whose templates the request is about. Only an operator may change the shared ones.
func (r *request) templateOwner() (template.Owner, error) {
	shared, err := r.flag("shared")
	if err != nil || !shared {
		return template.Owner(r.principal.Tenant), err
	}
	if r.op.Method != http.MethodGet && !r.principal.Has(protocol.ScopeOperator) {
		return "", protocol.ErrForbidden.Errorf(
			"building and deleting shared templates takes the scopes admin and operator")
	}
	return template.Shared, nil
}

// templateVersion returns the owner too, and zero if the request names no version.
// A version of 0 must not pass for that: it would delete all.
func (r *request) templateVersion() (template.Owner, int, error) {
	owner, err := r.templateOwner()
	if err != nil || !r.URL.Query().Has("version") {
		return owner, 0, err
	}
	_, version, err := protocol.ParseTemplate(r.PathValue("name") + ":" + r.URL.Query().Get("version"))
	return owner, version, err
}

func listTemplates(r *request) error {
	owner, err := r.templateOwner()
	if err != nil {
		return err
	}
	list, err := r.Templates.List(r.Context(), owner)
	return r.ok(protocol.TemplateList{Templates: list}, err)
}

func getTemplate(r *request) error {
	owner, number, err := r.templateVersion()
	if err != nil {
		return err
	}
	version, err := r.Templates.Find(r.Context(), owner, r.PathValue("name"), number)
	if err != nil {
		return err
	}
	return r.ok(r.Templates.Describe(r.Context(), version))
}

func deleteTemplate(r *request) error {
	owner, number, err := r.templateVersion()
	if err != nil {
		return err
	}
	return r.done(r.Templates.Delete(r.Context(), owner, r.PathValue("name"), number))
}

func changeTags(r *request, change protocol.TagChange) error {
	owner, number, err := r.templateVersion()
	if err != nil {
		return err
	}
	return r.ok(r.Templates.ChangeTags(r.Context(), owner, r.PathValue("name"), number, change))
}

// building answers with the events of a build, once read has taken all of the request. Hanging up stops the build.
func building(read func(context.Context, *request, *build.Build) error) handler {
	return func(r *request) error {
		owner, err := r.templateOwner()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(r.Context(), build.Timeout, build.ErrTimeout)
		defer cancel()
		b, err := r.beginBuild(ctx, owner, r.PathValue("name"))
		if err != nil {
			return err
		}
		closeBuild := sync.OnceFunc(b.Close)
		defer closeBuild()
		if err := read(ctx, r, b); err != nil {
			return err
		}
		if err := b.Check(ctx); err != nil {
			return err
		}
		report, stop := r.streamBuild()
		defer stop()
		published, err := b.Run(ctx, report)
		closeBuild() // so that the caller's next build finds the turn free
		if err != nil {
			report(protocol.BuildEvent{Problem: r.explain(err)})
			return nil
		}
		r.logBuilt(published)
		report(protocol.BuildEvent{Template: &published})
		return nil
	}
}

func (r *request) beginBuild(ctx context.Context, owner template.Owner, name string) (*build.Build, error) {
	isolation := protocol.Isolation(r.URL.Query().Get("isolation"))
	mayWait := r.Header.Get(cluster.MayWaitHeader) != ""
	return r.builder.Begin(ctx, r.principal, owner, name, isolation, mayWait)
}

func (r *request) logBuilt(published protocol.Template) {
	r.log.Info("template built", "template", published.Name, "version", published.Version,
		"shared", published.Shared, "subject", r.principal.Subject, "issuer", r.principal.Issuer)
}

// streamBuild begins the response. report may be called until stop is.
func (r *request) streamBuild() (report func(protocol.BuildEvent), stop func()) {
	r.w.Header().Set("Content-Type", "application/x-ndjson")
	var mu sync.Mutex
	report = func(event protocol.BuildEvent) {
		mu.Lock()
		defer mu.Unlock()
		// These fail only once the caller has gone, which ends the build.
		_ = json.NewEncoder(r.w).Encode(event)
		_ = http.NewResponseController(r.w).Flush()
	}
	return report, cluster.Heartbeat(buildHeartbeat, func() { report(protocol.BuildEvent{}) })
}

func readRebuild(ctx context.Context, r *request, b *build.Build) error {
	var body protocol.RebuildRequest
	if err := cluster.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	b.Credentials, b.Secrets = body.Credentials, body.Secrets
	return b.Repeat(ctx)
}

// readBuild takes a recipe, or a multipart form of a recipe and uploads. A form's first line gives its boundary.
func readBuild(ctx context.Context, r *request, b *build.Build) error {
	readRecipe := func(from io.Reader) error {
		return cluster.ReadJSON(&http.Request{Body: io.NopCloser(from)}, &b.BuildRequest)
	}
	const longestBoundary = 70
	body := bufio.NewReader(r.Body)
	start, _ := body.Peek(len("--\r\n") + longestBoundary) // a failure comes again with the next read
	line, _, _ := bytes.Cut(start, []byte("\n"))
	boundary, isForm := bytes.CutPrefix(bytes.TrimSpace(line), []byte("--"))
	if !isForm {
		return readRecipe(body)
	}
	takers := map[string]func(io.Reader) error{
		"recipe": readRecipe, "kernel": b.TakeKernel,
		"image":   func(from io.Reader) error { return b.TakeImage(ctx, from) },
		"context": func(from io.Reader) error { return b.TakeContext(ctx, from) },
	}
	for form := multipart.NewReader(body, string(boundary)); ; {
		part, err := form.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a form that is cut short wraps it
			// Only a request that has been read to its end notices the caller hang up.
			_, _ = io.CopyN(io.Discard, body, protocol.MaxBodyBytes)
			return nil
		}
		if err != nil {
			return protocol.ErrInvalidRequest.Errorf("the body is not a whole multipart form")
		}
		name := part.FormName()
		take := takers[name]
		if take == nil {
			return protocol.ErrInvalidRequest.Errorf(
				"the form may have the parts recipe, context, image and kernel, once each, and not this %.80q", name)
		}
		delete(takers, name)
		if err := take(part); err != nil {
			return err
		}
	}
}
