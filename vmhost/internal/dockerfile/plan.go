package dockerfile

import (
	"cmp"
	"maps"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Config is what a source or a stage hands on, besides its files. Each field may be empty.
type Config struct {
	Env           map[string]string
	User, Workdir string
	Shell         []string
}

// Stage is a Parent's files, or else a Source's, and the steps that change them.
type Stage struct {
	Parent *Stage
	Source string
	Steps  []Step
	// Config is as the last step leaves it.
	Config Config

	variables map[string]string // of both ARG and ENV
}

// Step is an instruction with its variables expanded. At most one of its last four fields is set.
type Step struct {
	Line int
	Text string

	Run     *Run
	Copy    *Copy
	Workdir *Workdir
	// Note says that the instruction has less effect than in Docker.
	Note string
}

// Workdir makes a folder, whose missing parts belong to the user.
type Workdir struct{ Path, User string }

type planner struct {
	*File
	configs map[string]Config
	stages  map[*stage]*Stage
	sources map[string]*Stage
	order   []*Stage
}

// Plan returns the stages to build, each after those that it takes files from, given the Config of each of
// f.Sources. The last is the target. It may be called once.
func (f *File) Plan(configs map[string]Config) ([]*Stage, error) {
	p := &planner{File: f, configs: configs, stages: map[*stage]*Stage{}, sources: map[string]*Stage{}}
	for _, s := range f.stages {
		if !s.needed {
			continue
		}
		if err := p.plan(s); err != nil {
			return nil, err
		}
	}
	return p.order, nil
}

func (p *planner) start(source string) *Stage {
	s := &Stage{Source: source, Config: p.configs[source], variables: map[string]string{"PATH": guest.SystemPath}}
	maps.Copy(s.variables, s.Config.Env)
	return s
}

func (p *planner) plan(s *stage) error {
	planned := p.start(s.base)
	if parent := p.stages[p.named(s.base, s.index)]; parent != nil {
		planned = &Stage{Parent: parent, Config: parent.Config, variables: maps.Clone(parent.variables)}
	}
	env := map[string]string{}
	maps.Copy(env, planned.Config.Env)
	planned.Config.Env = env
	planned.Steps = []Step{{Line: s.line, Text: s.SourceCode}}
	for _, c := range s.commands {
		step := Step{Line: c.node.StartLine, Text: describe(c)}
		err := stagePlanner{p, s, planned}.instruction(c, &step)
		if err == nil {
			err = planned.checkLimits()
		}
		if err != nil {
			return At(step.Line, err)
		}
		planned.Steps = append(planned.Steps, step)
	}
	p.stages[s] = planned
	p.order = append(p.order, planned)
	return nil
}

// describe gives an instruction on one line, with the start of its heredoc.
func describe(c command) string {
	text := c.node.Original
	if len(c.node.Heredocs) > 0 {
		first, _, _ := strings.Cut(strings.TrimSpace(c.node.Heredocs[0].Content), "\n")
		text += " (" + first + " ...)"
	}
	return strings.Join(strings.Fields(text), " ")
}

func (s *Stage) checkLimits() error {
	recipe := protocol.Recipe{User: s.Config.User, Workdir: s.Config.Workdir, Env: s.variables}
	return recipe.Validate()
}

// stagePlanner adds the instructions of one stage to its plan.
type stagePlanner struct {
	*planner
	in *stage
	to *Stage
}

func (p stagePlanner) word(text string) (string, error) { return p.expander.word(text, p.to.variables) }

// absolute takes a path as relative to the working folder.
func (p stagePlanner) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(cmp.Or(p.to.Config.Workdir, "/"), name)
}

// filesOf returns the stage for a --from, or nil for the context.
func (p stagePlanner) filesOf(name string) *Stage {
	if name == "" {
		return nil
	}
	if other, _ := p.from(name, p.in); other != nil { // Parse has seen any error
		return p.stages[other]
	}
	if p.sources[name] == nil {
		p.sources[name] = p.start(name)
		p.order = append(p.order, p.sources[name])
	}
	return p.sources[name]
}

func (p stagePlanner) instruction(c command, step *Step) (err error) {
	config := &p.to.Config
	switch parsed := c.Command.(type) {
	case *instructions.ArgCommand:
		err = p.declare(parsed, p.to.variables)
	case *instructions.EnvCommand:
		err = parsed.Expand(p.word)
		for _, pair := range parsed.Env {
			config.Env[pair.Key] = pair.Value
			p.to.variables[pair.Key] = pair.Value
		}
	case *instructions.UserCommand:
		config.User, err = p.word(parsed.User)
		config.User = cmp.Or(config.User, "root")
	case *instructions.WorkdirCommand:
		err = parsed.Expand(p.word)
		config.Workdir = p.absolute(parsed.Path)
		step.Workdir = &Workdir{config.Workdir, config.User}
	case *instructions.ShellCommand:
		config.Shell = parsed.Shell
	case *instructions.RunCommand:
		step.Run, err = p.run(parsed)
	case *instructions.CopyCommand:
		step.Copy, err = p.copy(parsed, c.parents)
	case *instructions.AddCommand:
		step.Copy, err = p.add(parsed)
	case *instructions.CmdCommand, *instructions.EntrypointCommand:
		step.Note = strings.ToUpper(c.Name()) + " is not run in sessions; for that, give the template a start command"
	}
	return err
}
