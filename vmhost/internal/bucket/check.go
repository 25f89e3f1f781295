package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"
)

const (
	cleanUpTimeout = 5 * time.Second

	racingWrites = 4
	// raceGrace is how long the others may go on once a racing write has won.
	// A sound store may hold or throttle them for seconds before it refuses them.
	raceGrace = 200 * time.Millisecond
)

// errUnfenced marks a bucket that answers, but lets a losing write win.
var errUnfenced = errors.New("the bucket does not honour conditional writes")

// Check proves that b can keep two hosts from both owning a session. It writes
// one object under checks/ and removes it. Its error says what to do.
func Check(ctx context.Context, b Bucket) error {
	key := "checks/" + rand.Text()
	err := checkFence(ctx, b, key)
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	_ = b.Delete(ctx, key) // the first failure is the one to report
	if errors.Is(err, errUnfenced) {
		return fmt.Errorf("%w; use a store that does, such as Amazon S3, R2, Google Cloud Storage at "+
			"storage.googleapis.com, SeaweedFS from 4.18 or MinIO from RELEASE.2025-09-06, with no proxy that "+
			"drops headers: docs/reference/buckets.md has the limits of each", err)
	}
	return fmt.Errorf("check the bucket: %w; make sure that it exists, can be reached, has room, "+
		"and lets this user read, write and delete", err)
}

// checkFence leaves no object behind when it succeeds.
func checkFence(ctx context.Context, b Bucket, key string) error {
	first, err := b.Swap(ctx, key, "", []byte("a first create"))
	if errors.Is(err, ErrConflict) {
		return fmt.Errorf("%w: it refused a first create", errUnfenced)
	}
	if err != nil {
		return err
	}
	if err := mustLose(ctx, b, key, "", "a second create"); err != nil {
		return err
	}
	winners, err := race(ctx, b, key, first)
	if err != nil {
		return err
	}
	if len(winners) == 0 {
		return fmt.Errorf("%w: it refused a write with the current tag", errUnfenced)
	}
	if err := mustLose(ctx, b, key, first, "a write with a stale tag"); err != nil {
		return err
	}
	if len(winners) > 1 {
		return fmt.Errorf("%w: it accepted %d racing writes with the same tag", errUnfenced, len(winners))
	}
	data, tag, err := b.Get(ctx, key)
	if err != nil {
		return err
	}
	if string(data) != winners[0].data || tag != winners[0].tag {
		return fmt.Errorf("%w: a read did not return the last write that won", errUnfenced)
	}
	if err := b.Delete(ctx, key); err != nil {
		return err
	}
	return mustLose(ctx, b, key, tag, "a write with a tag to a missing key")
}

func mustLose(ctx context.Context, b Bucket, key string, old ETag, write string) error {
	_, err := b.Swap(ctx, key, old, []byte(write))
	if err == nil {
		return fmt.Errorf("%w: it accepted %s", errUnfenced, write)
	}
	if lost(err) {
		return nil
	}
	return err
}

// lost reports whether a swap was refused. The check never replaces a write
// of which it has not heard, so one that is not in the bucket did not happen.
func lost(err error) bool { return errors.Is(err, ErrConflict) || errors.Is(err, errUncertain) }

type racingWrite struct {
	data string
	tag  ETag
	err  error
}

// race sends several writes with the same tag at once, and returns those that won.
// The failure of one matters only if none did.
func race(ctx context.Context, b Bucket, key string, old ETag) (winners []racingWrite, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan racingWrite)
	for n := range racingWrites {
		go func() {
			data := fmt.Sprintf("racing write %d", n)
			tag, err := b.Swap(ctx, key, old, []byte(data))
			results <- racingWrite{data, tag, err}
		}()
	}
	for range racingWrites {
		write := <-results
		if write.err == nil {
			winners = append(winners, write)
			defer time.AfterFunc(raceGrace, cancel).Stop()
		} else if !lost(write.err) {
			err = write.err
		}
	}
	if len(winners) > 0 {
		return winners, nil
	}
	return nil, err
}
