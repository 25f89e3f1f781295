//go:build linux

package hostcache

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyTheLayersOfBuildsExpire(t *testing.T) {
	cache := t.TempDir()
	ages := map[string]time.Duration{
		StepsFolder + "/old": stepLifetime + time.Hour, StepsFolder + "/new": time.Hour,
		"sets-v1/set": 2 * stepLifetime,
	}
	for name, age := range ages {
		path := filepath.Join(cache, name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("x"), 0o600),
			os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := trim(cache, 1<<30); err != nil {
		t.Fatal(err)
	}
	for name := range ages {
		if _, err := os.Stat(filepath.Join(cache, name)); (err != nil) != (name == StepsFolder+"/old") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
