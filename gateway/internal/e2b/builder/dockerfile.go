package builder

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

const (
	defaultUser = "user"
	// linesPerStep is how many the source and each step take, with blank ones. So a line's number tells its step.
	linesPerStep = 6
)

// accountScript makes the user $1, unless there is one. If $2 is sudo, it also provides that and bash.
//
//go:embed account.sh
var accountScript string

// returnHome gives the default user what others have left in its home, as E2B does after the last step.
const returnHome = "[ ! -d /home/user ] || chown -R user: /home/user"

type step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash"`
	Force     bool     `json:"force"`
	// The SDK has acted on this itself.
	ForceUpload bool `json:"forceUpload"`
}

// source is what a FROM names.
type source struct {
	name                string
	hasUser, hasWorkdir bool
	start               protocol.StartCommand
}

// translator writes a Dockerfile. Until a workdir has been set, each user works in its home.
type translator struct {
	protocol.BuildRequest
	user       string
	hasWorkdir bool
	// hasOthers says that a step has acted as another user than the default one.
	hasOthers bool
	// exports has a shell set the steps' variables.
	exports string
}

// translate returns a request in which no text of the steps can be read as an instruction.
func translate(from source, steps []step, start protocol.StartCommand) (protocol.BuildRequest, error) {
	t := &translator{user: defaultUser, hasWorkdir: from.hasWorkdir}
	blocks := make([][]string, 1, len(steps)+1)
	for i, s := range steps {
		lines, err := t.step(s)
		if err != nil {
			return t.BuildRequest, protocol.ErrInvalidRequest.Errorf("step %d, %.20s: %v", i+1, s.Type, err)
		}
		blocks = append(blocks, lines)
		t.NoCache = t.NoCache || s.Force
	}
	blocks[0] = t.begin(from)
	if t.hasOthers {
		blocks = append(blocks, []string{"USER root", "RUN " + list("/bin/sh", "-c", returnHome), "USER " + t.user})
	}
	var text strings.Builder
	for _, lines := range blocks {
		text.WriteString(strings.Join(lines, "\n") + strings.Repeat("\n", linesPerStep+1-len(lines)))
	}
	t.Dockerfile, t.Start = text.String(), start
	if start.Command != "" {
		t.Start.Command = t.exports + start.Command
	}
	if start.Ready != "" {
		t.Start.Ready = t.exports + start.Ready
	}
	return t.BuildRequest, nil
}

// stepOfLine returns zero for the source.
func stepOfLine(line int) int { return (line - 1) / linesPerStep }

// begin comes last, once it is known whether any text has a line break.
func (t *translator) begin(from source) []string {
	lines := []string{"FROM " + from.name}
	if !from.hasUser {
		lines = append(lines, "USER root", addUser(defaultUser, "sudo"))
	}
	lines = append(lines, "USER "+defaultUser)
	if !from.hasWorkdir {
		lines = append(lines, "WORKDIR "+homeOf(defaultUser))
	}
	if t.BuildArgs != nil {
		lines = append(lines, "ARG _LF _CR")
	}
	return lines
}

func (t *translator) step(s step) ([]string, error) {
	arg := func(i int) string { return append(slices.Clone(s.Args), "", "", "", "")[i] }
	if arg(0) == "" {
		return nil, errors.New("it needs an argument")
	}
	switch kind, count := strings.ToUpper(s.Type), len(s.Args); {
	case kind == "RUN" && count <= 2:
		return t.run(arg(0), cmp.Or(arg(1), t.user))
	case kind == "COPY" && count <= 4 && arg(1) != "":
		return t.copy(s.FilesHash, arg(0), arg(1), cmp.Or(arg(2), t.user), arg(3))
	case kind == "ENV" && count%2 == 0:
		return t.env(s.Args)
	case kind == "WORKDIR" && count == 1:
		return t.workdir(arg(0)), nil
	case kind == "USER" && count == 1:
		return t.setUser(arg(0))
	}
	return nil, errors.New("a step is a RUN, a COPY, an ENV, a WORKDIR or a USER, with the arguments of its kind")
}

var (
	userPattern     = regexp.MustCompile(`^\w[\w.-]*(:\w[\w.-]*)?$`)
	modePattern     = regexp.MustCompile(`^[0-7]{3,4}$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

func checkUser(user string) error {
	if !userPattern.MatchString(user) {
		return fmt.Errorf("%.80q is not a user, or a user and a group", user)
	}
	return nil
}

func (t *translator) run(command, user string) ([]string, error) {
	t.hasOthers = t.hasOthers || user != defaultUser
	if user != t.user && !t.hasWorkdir {
		command = "cd; " + command
	}
	run := "RUN " + list("/bin/bash", "-l", "-c", command)
	if user == t.user {
		return []string{run}, nil
	}
	return []string{"USER " + user, run, "USER " + t.user}, checkUser(user)
}

func (t *translator) copy(upload, from, to, owner, mode string) ([]string, error) {
	if !protocol.ValidName(upload) {
		return nil, errors.New("it needs the filesHash of an upload")
	}
	from = path.Join(upload, beforeWildcards(from))
	if from != upload && !strings.HasPrefix(from, upload+"/") {
		return nil, errors.New("its source is outside the context's folder")
	}
	line := "COPY --chown=" + owner
	if mode != "" {
		if !modePattern.MatchString(mode) {
			return nil, fmt.Errorf("%.20q is not a mode in octal", mode)
		}
		line += " --chmod=" + mode
	}
	t.hasOthers = t.hasOthers || owner != defaultUser
	if !slices.Contains(t.Uploads, upload) {
		t.Uploads = append(t.Uploads, upload)
	}
	return []string{line + " " + list(t.literal(from), t.word(to))}, checkUser(owner)
}

// wildcard finds the first that has no backslash before it.
var wildcard = regexp.MustCompile(`(?s)^((?:[^\\*?[{]|\\.)*)[*?[{]`)

// beforeWildcards returns the folder that has all that a pattern matches. The SDK has uploaded nothing else.
func beforeWildcards(pattern string) string {
	if match := wildcard.FindStringSubmatch(pattern); match != nil {
		return path.Dir(match[1])
	}
	return pattern
}

// env sets variables for the steps and the start command. E2B's SDKs promise that a sandbox's commands do not get
// them, so they may hold a registry's password.
func (t *translator) env(pairs []string) ([]string, error) {
	line := "ARG"
	for pair := range slices.Chunk(pairs, 2) {
		if !variablePattern.MatchString(pair[0]) {
			return nil, fmt.Errorf("%.80q is not the name of a variable", pair[0])
		}
		line += " " + pair[0] + "=" + t.word(pair[1])
		t.exports += "export " + pair[0] + "=" + quoteAroundVariables(pair[1], shellEscapes.Replace) + "\n"
	}
	return []string{line}, nil
}

func (t *translator) workdir(folder string) []string {
	if !t.hasWorkdir && !path.IsAbs(folder) { // not from the home
		folder = "/" + folder
	}
	t.hasWorkdir = true
	return []string{"WORKDIR " + t.word(folder)}
}

// setUser makes a user that does not exist.
func (t *translator) setUser(user string) ([]string, error) {
	var lines []string
	name, _, _ := strings.Cut(user, ":")
	isNumber := strings.Trim(name, "0123456789") == ""
	if name != "root" && name != defaultUser && !isNumber {
		lines = []string{"USER root", addUser(name, "")}
	}
	t.user = user
	lines = append(lines, "USER "+user)
	if !t.hasWorkdir && !isNumber {
		lines = append(lines, "WORKDIR "+homeOf(name))
	}
	return lines, checkUser(user)
}

func addUser(name, sudo string) string {
	return "RUN " + list("/bin/sh", "-c", accountScript, "sh", name, sudo)
}

func homeOf(user string) string {
	if user == "root" {
		return "/root"
	}
	return "/home/" + user
}

// list is an instruction's arguments as JSON, which takes one line.
func list(items ...string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(items) // cannot fail
	return strings.TrimSpace(text.String())
}

// A Dockerfile cannot spell a line break within a word, so it takes one from a build argument.
var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "\n", "${_LF}", "\r", "${_CR}")

var shellEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")

func (t *translator) escape(text string) string {
	if strings.ContainsAny(text, "\r\n") {
		t.BuildArgs = map[string]string{"_LF": "\n", "_CR": "\r"}
	}
	return escapes.Replace(text)
}

var plainWord = regexp.MustCompile(`^[\w./:,@+-]+$`)

func (t *translator) literal(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return `"` + t.escape(text) + `"`
}

// variable finds $NAME, ${NAME}, and the last with a plain default or alternative.
var variable = regexp.MustCompile(`\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(:?[-+][\w./:,=@ -]*)?\}`)

// word quotes text, but for its variables. At E2B root's shell expands them, so HOME is never empty.
func (t *translator) word(text string) string {
	if !variable.MatchString(text) {
		return t.literal(text)
	}
	return quoteAroundVariables(text, t.escape)
}

func quoteAroundVariables(text string, escape func(string) string) string {
	var quoted strings.Builder
	end := 0
	for _, at := range variable.FindAllStringIndex(text, -1) {
		quoted.WriteString(escape(text[end:at[0]]))
		inside := strings.Trim(text[at[0]:at[1]], "${}")
		if inside == "HOME" {
			inside += ":-/root"
		}
		quoted.WriteString("${" + inside + "}")
		end = at[1]
	}
	return `"` + quoted.String() + escape(text[end:]) + `"`
}
