package directory

import (
	"fmt"

	"github.com/berth-sh/berth/protocol"
)

// Down returns the problem of a request that cannot go on because a call to the directory failed with err.
func Down(err error) error {
	return fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("the session directory cannot be reached"), err)
}
