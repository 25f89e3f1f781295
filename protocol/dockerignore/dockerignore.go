// Package dockerignore reads a .dockerignore file, for both ends of a build.
package dockerignore

import (
	"errors"
	"strings"

	"github.com/moby/patternmatcher/ignorefile"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

// Parse returns the patterns in a file with any line endings. Its error is a problem.
func Parse(content string) ([]string, error) {
	content = strings.ReplaceAll(text.Decode(content), "\r", "\n")
	if strings.ContainsRune(content, 0) {
		return nil, Refusal(errors.New("it has a NUL byte; save it as UTF-8"))
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(content))
	return patterns, Refusal(err)
}

// Refusal blames the file for an error, unless that is nil.
func Refusal(err error) error {
	if err == nil {
		return nil
	}
	return protocol.ErrInvalidRequest.Errorf("%s cannot be used: %.500s", protocol.IgnoreFileName, err)
}
