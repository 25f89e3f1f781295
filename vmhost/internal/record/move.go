//go:build linux

package record

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// A move is an empty object that names a session whose host stopped while it was at
// work. It holds only for its epoch, so one too many is harmless: the record decides.
const movePrefix = "moves/"

// Move asks any host with room to wake a session.
type Move struct {
	Tenant, ID string
	Epoch      int64
}

func (h Move) key() string {
	return fmt.Sprintf("%s%d.%s.%s", movePrefix, h.Epoch, h.ID, h.Tenant)
}

// AskToMove comes before the write of the record that says paused.
func (s Store) AskToMove(ctx context.Context, r Record) error {
	return s.Bucket.Put(ctx, Move{r.Tenant, r.ID, r.Epoch}.key(), nil)
}

// Moves returns all that wait. There are no more than sessions were awake.
func (s Store) Moves(ctx context.Context) (moves []Move, err error) {
	const page = 1000
	for after := ""; ; {
		keys, err := s.Bucket.List(ctx, movePrefix, after, page)
		for _, key := range keys {
			after = key
			parts := strings.SplitN(strings.TrimPrefix(key, movePrefix), ".", 3)
			if epoch, err := strconv.ParseInt(parts[0], 10, 64); err == nil && len(parts) == 3 {
				moves = append(moves, Move{parts[2], parts[1], epoch})
			}
		}
		if err != nil || len(keys) < page {
			return moves, err
		}
	}
}

// Settle deletes a move that has been dealt with.
func (s Store) Settle(ctx context.Context, h Move) error { return s.Bucket.Delete(ctx, h.key()) }
