package client

import (
	"cmp"
	"errors"
	"os"

	"github.com/berth-sh/berth/protocol"
)

// FromEnv returns a client for the gateway at BERTH_URL, with the token in BERTH_TOKEN.
// Without the first, it is the address at which berth up listens by default.
func FromEnv(options ...Option) (*Client, error) {
	c, err := New(cmp.Or(trim(os.Getenv("BERTH_URL")), "http://127.0.0.1:7681"), os.Getenv("BERTH_TOKEN"), options...)
	if errors.Is(err, protocol.ErrTokenMissing) {
		return nil, protocol.ErrTokenMissing.Errorf("BERTH_TOKEN is not set; `berth token` prints one")
	}
	return c, err
}
