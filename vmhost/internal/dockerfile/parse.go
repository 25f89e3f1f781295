// Package dockerfile turns a Dockerfile into the steps of a build. It runs nothing, and reads no file.
// Where Docker's manual leaves a choice, it does as BuildKit does.
package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

const (
	maxInstructions = 2000
	maxLineBytes    = 63 << 10 // just within the parser's buffer
	maxStages       = 64       // that a build needs, with the images and templates that it names
	maxMounts       = 64       // of one RUN
	// Scratch is the source that has no files.
	Scratch = "scratch"
)

// File is a Dockerfile, with its arguments and the stage to build.
type File struct {
	// Sources are the images and templates that the stage needs. The first is the one that it descends from.
	Sources []Source

	args     map[string]string // as given
	globals  map[string]string
	expander *expander
	stages   []*stage
	target   *stage
	declared map[string]bool // the names of all ARG instructions
}

// Source is a name that a Dockerfile takes files from, and the first line that does.
type Source struct {
	Name string
	Line int
}

type stage struct {
	*instructions.Stage
	index, line int
	commands    []command
	needed      bool
	base        string // BaseName, expanded
}

type command struct {
	instructions.Command
	node    *parser.Node
	parents bool // of a COPY
}

// At blames a line of the Dockerfile for an error.
func At(line int, err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return problem.Code.Errorf("Dockerfile line %d: %s", line, problem.Detail)
	}
	return protocol.ErrInvalidRequest.Errorf("Dockerfile line %d: %.500s", line, strings.ToValidUTF8(err.Error(), "?"))
}

// Parse refuses what is malformed anywhere, and what is not supported in a stage that the target needs.
// No target is the last stage.
func Parse(content string, args map[string]string, target string) (*File, error) {
	content = strings.ReplaceAll(text.Decode(content), "\r\n", "\n")
	if !strings.Contains(content, "\n") {
		content = strings.ReplaceAll(content, "\r", "\n")
	}
	if err := checkLines(content); err != nil {
		return nil, err
	}
	if err := checkSyntax(content); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(strings.NewReader(content))
	if err != nil {
		return nil, At(lineOf(err), err)
	}
	if len(parsed.AST.Children) > maxInstructions {
		return nil, protocol.ErrLimitExceeded.Errorf("a Dockerfile may have at most %d instructions", maxInstructions)
	}
	f := &File{
		args: args, globals: platformArgs(args), expander: newExpander(parsed.EscapeToken), declared: map[string]bool{},
	}
	for _, node := range parsed.AST.Children {
		if err := f.add(node); err != nil {
			return nil, At(node.StartLine, err)
		}
	}
	if err := f.choose(target); err != nil {
		return nil, err
	}
	return f, f.need(f.target)
}

func checkLines(content string) error {
	for i, line := range strings.Split(content, "\n") {
		if strings.ContainsRune(line, 0) {
			return At(i+1, errors.New("it has a NUL byte; save the file as UTF-8"))
		}
		if len(line) > maxLineBytes {
			return At(i+1, protocol.ErrLimitExceeded.Errorf("a line may have at most %d KiB", maxLineBytes>>10))
		}
	}
	return nil
}

func lineOf(err error) int {
	located, ok := errors.AsType[*parser.LocationError](err)
	if !ok || len(located.Locations) == 0 || len(located.Locations[0]) == 0 {
		return 1
	}
	return max(located.Locations[0][0].Start.Line, 1)
}

var dockersSyntax = regexp.MustCompile(`(^|/)docker/dockerfile(-upstream)?([:@]|$)`)

func checkSyntax(content string) error {
	frontend, _, where, found := parser.DetectSyntax([]byte(content))
	if !found || dockersSyntax.MatchString(frontend) {
		return nil
	}
	line := 1
	if len(where) > 0 {
		line = max(where[0].Start.Line, 1)
	}
	return At(line, fmt.Errorf("the syntax %.200q is not supported, only docker/dockerfile", frontend))
}

func platformArgs(given map[string]string) map[string]string {
	args := map[string]string{}
	for _, side := range []string{"BUILD", "TARGET"} {
		maps.Copy(args, map[string]string{
			side + "PLATFORM": "linux/amd64", side + "OS": "linux", side + "ARCH": "amd64",
			side + "OSVERSION": "", side + "VARIANT": "",
		})
	}
	for name := range args {
		if value, ok := given[name]; ok {
			args[name] = value
		}
	}
	return args
}

func (f *File) add(node *parser.Node) error {
	parents := takeParentsFlag(node)
	parsed, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	arg, isArg := parsed.(*instructions.ArgCommand)
	if isArg {
		for _, pair := range arg.Args {
			f.declared[pair.Key] = true
		}
	}
	switch from, isFrom := parsed.(*instructions.Stage); {
	case isFrom:
		f.stages = append(f.stages, &stage{Stage: from, index: len(f.stages), line: node.StartLine})
	case len(f.stages) > 0:
		last := f.stages[len(f.stages)-1]
		last.commands = append(last.commands, command{parsed.(instructions.Command), node, parents})
	case isArg:
		return f.declare(arg, f.globals)
	default:
		return errors.New("only ARG may come before the first FROM")
	}
	return nil
}

// takeParentsFlag removes COPY's --parents, which the library knows only with a build tag.
func takeParentsFlag(node *parser.Node) (parents bool) {
	if !strings.EqualFold(node.Value, "copy") {
		return false
	}
	node.Flags = slices.DeleteFunc(node.Flags, func(flag string) bool {
		given := flag == "--parents" || flag == "--parents=true"
		parents = parents || given
		return given || flag == "--parents=false"
	})
	return parents
}

// declare sets the variables of an ARG that have a value: the build's, their default, or the global one.
func (f *File) declare(arg *instructions.ArgCommand, variables map[string]string) error {
	for _, pair := range arg.Args {
		value, found := f.args[pair.Key]
		switch {
		case found:
		case pair.Value != nil:
			var err error
			if value, err = f.expander.word(*pair.Value, variables); err != nil {
				return err
			}
		default:
			if value, found = f.globals[pair.Key]; !found {
				continue
			}
		}
		variables[pair.Key] = value
	}
	return nil
}

// UnusedArgs returns the build's arguments that no ARG declares.
func (f *File) UnusedArgs() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.args)), func(name string) bool { return f.declared[name] })
}

func (f *File) choose(target string) error {
	if len(f.stages) == 0 {
		return protocol.ErrInvalidRequest.Errorf("the Dockerfile has no FROM")
	}
	f.target = f.stages[len(f.stages)-1]
	if target != "" {
		f.target = f.named(target, len(f.stages))
	}
	if f.target == nil {
		return protocol.ErrInvalidRequest.Errorf("the Dockerfile has no stage %.80q to be the target", target)
	}
	f.globals["TARGETSTAGE"] = f.target.Name
	return nil
}

// named returns the last stage of a name among the first few, or nil.
func (f *File) named(name string, first int) *stage {
	for _, s := range slices.Backward(f.stages[:first]) {
		if s.Name != "" && strings.EqualFold(s.Name, name) {
			return s
		}
	}
	return nil
}

// from returns the stage that a --from in another means, or nil if it means an image or a template.
func (f *File) from(name string, in *stage) (*stage, error) {
	if strings.Contains(name, "$") {
		return nil, errors.New("--from takes no variable; give the source a stage of its own, with FROM ... AS")
	}
	index, err := strconv.Atoi(name)
	isNumber := err == nil
	if isNumber && index >= 0 && index < in.index {
		return f.stages[index], nil
	}
	found := f.named(name, in.index)
	if found == nil && (isNumber || f.named(name, len(f.stages)) != nil) {
		return nil, fmt.Errorf("--from=%.80s is not a stage before this one", name)
	}
	return found, nil
}

// need checks a stage and those that it takes files from, and notes their sources.
func (f *File) need(s *stage) error {
	if s.needed {
		return nil
	}
	s.needed = true
	if err := f.expandFrom(s); err != nil {
		return At(s.line, err)
	}
	if err := f.needSource(f.named(s.base, s.index), Source{s.base, s.line}); err != nil {
		return err
	}
	for _, c := range s.commands {
		line := c.node.StartLine
		if err := c.checkSupported(); err != nil {
			return At(line, err)
		}
		for _, name := range c.takesFrom() {
			other, err := f.from(name, s)
			if err != nil {
				return At(line, err)
			}
			if err := f.needSource(other, Source{name, line}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *File) needSource(s *stage, otherwise Source) error {
	count := len(f.Sources)
	for _, other := range f.stages {
		if other.needed {
			count++
		}
	}
	if count > maxStages {
		return At(otherwise.Line, protocol.ErrLimitExceeded.Errorf(
			"a build may need at most %d stages, images and templates together", maxStages))
	}
	if s != nil {
		return f.need(s)
	}
	if !slices.ContainsFunc(f.Sources, func(known Source) bool { return known.Name == otherwise.Name }) {
		f.Sources = append(f.Sources, otherwise)
	}
	return nil
}

var guestPlatform = regexp.MustCompile(`^(|linux|(linux/)?(amd64|x86_64)(/(v\d)?)?)$`)

func (f *File) expandFrom(s *stage) error {
	platform, err := f.expander.word(s.Platform, f.globals)
	if err != nil {
		return err
	}
	if !guestPlatform.MatchString(platform) {
		return fmt.Errorf("the platform %.40q is not supported, only linux/amd64", platform)
	}
	s.base, err = f.expander.word(s.BaseName, f.globals)
	if err == nil && s.base == "" {
		return fmt.Errorf("%.80s is empty; give it a build argument", s.BaseName)
	}
	return err
}

func (c command) takesFrom() (names []string) {
	switch c := c.Command.(type) {
	case *instructions.CopyCommand:
		names = append(names, c.From)
	case *instructions.RunCommand:
		for _, mount := range instructions.GetMounts(c) {
			names = append(names, mount.From)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

var (
	sshMount = regexp.MustCompile(`(?i)^--mount=(.*,)?type=ssh(,|$)`)
	gitURL   = regexp.MustCompile(`^(git@|git://|ssh://)|^https?://[^#?]*\.git([#?].*)?$`)

	errSSH = errors.New("RUN --mount=type=ssh is not supported; give a token or a key with type=secret")
	errGit = errors.New("ADD of a git repository is not supported; use RUN git clone")
)

// checkSupported refuses what it can before any variable is known.
func (c command) checkSupported() error {
	switch parsed := c.Command.(type) {
	case *instructions.OnbuildCommand:
		return errors.New("ONBUILD is not supported")
	case *instructions.AddCommand:
		if slices.ContainsFunc(parsed.SourcePaths, gitURL.MatchString) {
			return errGit
		}
	case *instructions.RunCommand:
		switch {
		case slices.ContainsFunc(c.node.Flags, sshMount.MatchString):
			return errSSH
		case slices.Contains(parsed.FlagsUsed, "device"):
			return errors.New("RUN --device is not supported")
		case instructions.GetNetwork(parsed) == instructions.NetworkNone:
			return errors.New("RUN --network=none is not supported: the build's network policy is that of every step")
		case len(instructions.GetMounts(parsed)) > maxMounts:
			return protocol.ErrLimitExceeded.Errorf("a RUN may have at most %d mounts", maxMounts)
		}
	}
	return nil
}
