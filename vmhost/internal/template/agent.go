//go:build linux

package template

import (
	"embed"
	"errors"
	"sync"
)

//go:embed all:agent
var agentFolder embed.FS

// Agent returns the guest's init program, which the Makefile builds into this one.
var Agent = sync.OnceValues(func() ([]byte, error) {
	program, err := agentFolder.ReadFile("agent/berth-agent")
	if err != nil {
		return nil, errors.New("this berth was built without its guest agent: build it with `make build`")
	}
	return program, nil
})
