package bucket

import (
	"context"
	"testing"
)

// careless is a bucket that ignores a write's condition whenever ignores says so.
type careless struct {
	Bucket
	ignores func(old, current ETag) bool
}

func (c careless) Swap(ctx context.Context, key string, old ETag, data []byte) (ETag, error) {
	if _, current, _ := c.Get(ctx, key); c.ignores(old, current) {
		old = current
	}
	return c.Bucket.Swap(ctx, key, old, data)
}

func TestCheckNamesTheConditionThatIsIgnored(t *testing.T) {
	for accepted, ignores := range map[string]func(old, current ETag) bool{
		"a second create":                     func(old, _ ETag) bool { return old == "" },
		"a write with a stale tag":            func(old, current ETag) bool { return old != "" && current != "" },
		"a write with a tag to a missing key": func(_, current ETag) bool { return current == "" },
	} {
		b := open(t, t.TempDir())
		wantError(t, Check(t.Context(), careless{b, ignores}), "it accepted "+accepted+"; use a store that")
		wantList(t, b, "checks/", "", 10)
	}
}
