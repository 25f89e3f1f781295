//go:build linux

package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/dockerfile"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
)

// parseDockerfile also finds what its sources are, and asks no registry.
func (b *Build) parseDockerfile(ctx context.Context) (err error) {
	b.dockerfile, err = dockerfile.Parse(b.Dockerfile, b.BuildArgs, b.Target)
	if err != nil {
		return err
	}
	b.sources = map[string]*source{}
	registries := map[string]bool{}
	for _, named := range b.dockerfile.Sources {
		s, err := b.findNamed(ctx, named.Name)
		if err != nil {
			return atLine(named.Line, err)
		}
		b.sources[named.Name] = s
		if s.reference != "" {
			registries[oci.RegistryOf(s.reference)] = true
		}
	}
	b.base = b.sources[b.dockerfile.Sources[0].Name]
	if c := b.Credentials; len(registries) > 1 && c.Host == "" && c.Username+c.Password != "" {
		return protocol.ErrInvalidRequest.Errorf("the Dockerfile names %d registries, so the credentials need a host, "+
			"which berth takes from BERTH_REGISTRY_HOST", len(registries))
	}
	return nil
}

// findNamed prefers a template to an image, but for the template that is being built: FROM python:3 must not come
// to mean the third version of a template python that is built with it.
func (b *Build) findNamed(ctx context.Context, text string) (*source, error) {
	if text == dockerfile.Scratch {
		return &source{}, nil
	}
	if name, number, err := protocol.ParseTemplate(text); err == nil && name != b.name {
		version, err := b.library.Find(ctx, b.owner, name, number)
		if !errors.Is(err, protocol.ErrTemplateNotFound) {
			return &source{version: &version}, err
		}
	}
	return &source{reference: text}, oci.CheckReference(text)
}

// atLine blames a line for an error, unless that is the host's.
func atLine(line int, err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && problem.Fault == protocol.FaultCaller {
		return dockerfile.At(line, problem)
	}
	return err
}

// fillFromDockerfile gives the build the files, the defaults and the kernel of the target stage.
func (b *Build) fillFromDockerfile(ctx context.Context) (*state, error) {
	stages, err := b.plan(ctx)
	if err != nil {
		return nil, err
	}
	if unused := b.dockerfile.UnusedArgs(); len(unused) > 0 {
		b.step("the Dockerfile has no ARG for these build arguments: %.300s", strings.Join(unused, ", "))
	}
	if err := b.chooseKernel(ctx); err != nil {
		return nil, err
	}
	built := builtStages{}
	for _, stage := range stages {
		if built[stage], err = b.buildStage(ctx, stage, built); err != nil {
			return nil, err
		}
	}
	target := stages[len(stages)-1]
	b.info = b.base.info
	d := &b.info.Defaults
	d.User = cmp.Or(target.Config.User, d.User)
	setsWorkdir := func(step dockerfile.Step) bool { return step.Workdir != nil }
	if target.Config.Workdir != d.Workdir || slices.ContainsFunc(target.Steps, setsWorkdir) {
		d.ChooseWorkdir(target.Config.Workdir)
	}
	d.Env = target.Config.Env
	return built[target], nil
}

// plan returns stages of which no step is known to fail. It reads no more of an image than its configuration.
func (b *Build) plan(ctx context.Context) ([]*dockerfile.Stage, error) {
	configs := map[string]dockerfile.Config{}
	for _, named := range b.dockerfile.Sources {
		s := b.sources[named.Name]
		if err := b.open(ctx, s); err != nil {
			return nil, atLine(named.Line, err)
		}
		configs[named.Name] = s.config()
	}
	stages, err := b.dockerfile.Plan(configs)
	if err != nil {
		return nil, err
	}
	for _, stage := range stages {
		if s := b.sources[stage.Source]; s != nil && s.image != nil && s.image.HasTriggers && len(stage.Steps) > 0 {
			unsupported := fmt.Errorf("the image %s has ONBUILD instructions, which are not supported", s.reference)
			return nil, dockerfile.At(stage.Steps[0].Line, unsupported)
		}
		for _, step := range stage.Steps {
			if err := b.checkStep(ctx, step); err != nil {
				return nil, dockerfile.At(step.Line, err)
			}
		}
	}
	return stages, nil
}

func (s *source) config() dockerfile.Config {
	d := s.info.Defaults
	config := dockerfile.Config{Env: maps.Clone(d.Env), User: d.User, Workdir: d.Workdir}
	if s.version != nil && d.User == guest.BuiltIn().User {
		config.User = "" // steps are root's, as a recipe's are, and sessions stay the user's
	}
	if s.version == nil {
		config.Workdir = "" // unless the image has one, steps start in / and sessions in the workspace
	}
	if s.image != nil {
		config.Shell = s.image.Shell
		if s.image.Workdir != "" {
			config.Workdir = path.Clean("/" + s.image.Workdir)
		}
	}
	return config
}

func (b *Build) checkStep(ctx context.Context, step dockerfile.Step) error {
	if c := step.Copy; c != nil {
		for _, link := range c.URLs {
			if err := b.checkURL(link); err != nil {
				return err
			}
		}
		if c.From == nil {
			return b.checkInContext(ctx, c.Paths...)
		}
	}
	if step.Run == nil {
		return nil
	}
	for _, m := range step.Run.Mounts {
		if m.Kind == dockerfile.Secret && m.Required && b.Secrets[m.ID] == "" {
			return fmt.Errorf("the secret %.80q is required, and was not given", m.ID)
		}
		if m.Kind == dockerfile.Bind && m.From == nil {
			if err := b.checkInContext(ctx, cmp.Or(m.Source, ".")); err != nil {
				return err
			}
		}
	}
	return nil
}

type builtStages map[*dockerfile.Stage]*state

// filesOf returns those of a stage that has been built, or of the context for nil.
func (b *Build) filesOf(stage *dockerfile.Stage, built builtStages) *image.Tree {
	if stage == nil {
		return b.context
	}
	return built[stage].tree
}

func (b *Build) buildStage(ctx context.Context, stage *dockerfile.Stage, built builtStages) (st *state, err error) {
	if stage.Parent != nil {
		st, err = built[stage.Parent].branch()
	} else {
		st, err = b.start(ctx, b.sources[stage.Source])
	}
	if err != nil {
		return nil, err
	}
	for _, step := range stage.Steps {
		title := fmt.Sprintf("line %d: %.300s", step.Line, step.Text)
		if err := b.takeStep(ctx, st, step, title, built); err != nil {
			return nil, taskFailed("Dockerfile "+title, failed("", err))
		}
	}
	return st, nil
}

func (b *Build) takeStep(ctx context.Context, st *state, step dockerfile.Step, title string, built builtStages) error {
	if step.Run != nil {
		return b.runStep(ctx, st, step.Run, title, built)
	}
	b.step("%s", title)
	switch {
	case step.Copy != nil:
		return b.copy(ctx, st, step.Copy, b.filesOf(step.Copy.From, built))
	case step.Workdir != nil && !st.tree.Has(step.Workdir.Path):
		owner, err := findOwner(st.tree, cmp.Or(step.Workdir.User, root))
		if err != nil {
			return err
		}
		return st.tree.MakeFolders(step.Workdir.Path, owner)
	case step.Note != "":
		b.report(protocol.BuildEvent{Output: step.Note + "\n"})
	}
	return nil
}
