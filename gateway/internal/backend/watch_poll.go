package backend

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strconv"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Bounds on a watch's answer to a poll.
const (
	maxPollBytes = 4 << 20
	pollTimeout  = time.Minute
)

// Polled is a watch's answer to a poll.
type Polled struct {
	// Path is the real one of what is watched.
	Path    string
	Changes []protocol.FileChange
}

// PollWatch returns every change that a watch with poll_within has seen and not yet told.
// watch is a record that was read after the last poll of this caller's.
func (c *Caller) PollWatch(ctx context.Context, session string, watch *protocol.Process) (*Polled, error) {
	slow := protocol.ErrInterrupted.Errorf("the watch did not answer within %s", pollTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, pollTimeout, slow)
	defer cancel()
	poll := rand.Text()
	if err := c.WriteInput(ctx, session, watch.ID, []byte(poll+"\n")); err != nil {
		return nil, err
	}
	r := Request{Op: protocol.OpReadOutput, IDs: []string{session, watch.ID}, Query: url.Values{
		"follow": {"true"}, "offset": {strconv.FormatInt(watch.StdoutBytes, 10)},
		"generation": {strconv.Itoa(watch.Generation)},
	}}
	for attempt := 1; ; attempt++ {
		response, err := c.open(ctx, r)
		if err != nil {
			return nil, err
		}
		polled, err := readPolled(response.Body, poll)
		if attempt == maxAttempts || !errors.Is(err, protocol.ErrInterrupted) { // as by a move to another host
			return polled, err
		}
	}
}

// readPolled closes output. It passes over the answers to other polls, of which the first may lack its start.
func readPolled(output io.ReadCloser, poll string) (*Polled, error) {
	defer output.Close()
	bounded := &io.LimitedReader{R: output, N: maxPollBytes}
	lines := bufio.NewReader(bounded)
	var changes []protocol.FileChange
	for {
		line, err := lines.ReadBytes('\n')
		switch {
		case bounded.N == 0:
			return nil, protocol.ErrTooLarge.Errorf("a watch's answer may have %d bytes", maxPollBytes)
		case errors.Is(err, io.EOF):
			return nil, protocol.ErrProcessEnded.Errorf("the watch has ended")
		case err != nil:
			return nil, err
		}
		var change protocol.FileChange
		switch {
		case json.Unmarshal(line, &change) != nil:
		case change.Op != "polled":
			changes = append(changes, change)
		case change.Poll == poll:
			return &Polled{Path: change.Path, Changes: changes}, nil
		default:
			changes = nil
		}
	}
}
