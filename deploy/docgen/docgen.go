// Package docgen writes the docs' tables of settings, limits and errors. Their wording is in the
// templates under tables, and every name, default, number and status comes from the code.
// It is no part of berth: a test of gateway/cmd/berth calls it, with the real default settings.
package docgen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"
)

// generatedBlock has the opening mark, the template that it names, and the closing mark.
var generatedBlock = regexp.MustCompile(`(?s)(<!-- make docs writes this from (\S+) -->\n).*?(<!-- end -->\n)`)

// StalePages returns the right content of each page that lacks it, by the page's path under root.
// defaults is the struct of all settings, as it is before any is read, and variable names a key's
// variable. The error lists every name that the code lacks, and every setting and code with no row.
func StalePages(root string, defaults any, variable func(key string) string) (map[string]string, error) {
	constants, err := loadConstants(root)
	if err != nil {
		return nil, err
	}
	g := &generator{
		root:      root,
		constants: constants,
		settings:  newSettings(defaults, variable),
		codes:     newCodes(constants),
	}
	pages, err := fs.Glob(os.DirFS(root), "docs/*/*.md")
	if err != nil {
		return nil, err
	}
	stale := map[string]string{}
	for _, page := range pages {
		content, err := os.ReadFile(filepath.Join(root, page))
		if err != nil {
			return nil, err
		}
		fresh := generatedBlock.ReplaceAllStringFunc(string(content), g.rewrite)
		if fresh != string(content) {
			stale[page] = fresh
		}
	}
	for _, key := range g.settings.undocumented() {
		g.mistakes = append(g.mistakes, fmt.Errorf("the setting %s needs a row in deploy/docgen/tables", key))
	}
	for _, code := range g.codes.undocumented() {
		g.mistakes = append(g.mistakes, fmt.Errorf("the error %s needs a row in deploy/docgen/tables", code))
	}
	return stale, errors.Join(g.mistakes...)
}

// generator is one run. It goes on after a mistake, so that the run reports them all.
type generator struct {
	root      string
	constants constants
	settings  *settings
	codes     codes
	mistakes  []error
}

func (g *generator) rewrite(block string) string {
	parts := generatedBlock.FindStringSubmatch(block)
	opening, source, closing := parts[1], parts[2], parts[3]
	text, err := g.render(source)
	if err != nil {
		g.mistakes = append(g.mistakes, err)
		return block
	}
	return opening + "\n" + text + "\n" + closing
}

// cell returns text for a table, given the name of something in the code and any further arguments.
type cell func(name string, more ...string) (string, error)

func (g *generator) render(source string) (string, error) {
	cells := map[string]cell{
		"count":       g.constants.as(formatCount),
		"bytes":       g.constants.as(formatBytes),
		"time":        g.constants.as(formatDuration),
		"setting":     g.settings.row,
		"hostSetting": g.settings.hostRow,
		"alike":       g.settings.alike,
		"default":     g.settings.defaultOf,
		"most":        g.settings.bound("max"),
		"least":       g.settings.bound("min"),
		"code":        g.codes.row,
	}
	functions := template.FuncMap{}
	for function, fill := range cells {
		functions[function] = func(name string, more ...string) string {
			text, err := fill(name, more...)
			if err != nil {
				g.mistakes = append(g.mistakes, fmt.Errorf("%s: %w", source, err))
			}
			return text
		}
	}
	table, err := template.New(filepath.Base(source)).Funcs(functions).ParseFiles(filepath.Join(g.root, source))
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = table.Execute(&text, nil)
	return text.String(), err
}
