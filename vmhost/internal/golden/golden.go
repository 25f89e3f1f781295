// Package golden gives tests the buckets that each version of the stored formats has written. Only tests import it.
//
// Each file in testdata is one bucket, written by a real berth up through `make golden`, and never changed
// afterwards. A line is an object: its key, then "empty", or "text" or "base64" and its content. All hold the same
// things, which TestWriteGoldenBucket in e2e stores. The packs and manifests of images, bases and machines are too
// large, and are left out.
package golden

import (
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/tagged"
)

const (
	// MasterKey seals the keys of every golden bucket.
	MasterKey = "the master key of the golden buckets, which guards nothing"
	// Tenant has all that is stored, but for the session Crashed, which is of TenantOfCrashed.
	Tenant, TenantOfCrashed = "default", "crashes"
	// IdempotencyKey made the session Parent, its snapshot and the volume.
	IdempotencyKey = "the same key"
)

//go:embed testdata/*.txt
var files embed.FS

// Bucket is a copy of a golden bucket, as a vmhost uses it.
type Bucket struct {
	bucket.Bucket
	Keys *snapshot.Store
	// Version is that of the bucket as a whole, when it was written.
	Version int
	// Owner has the sessions, the snapshot and the volume.
	Owner cluster.Owner
	// The ids of sessions. Parent is paused, the host was stopped under Fork, and Deleted filled the volume.
	Parent, Fork, Deleted string
	// Crashed has files that are newer than its checkpoint. Version 1 has no such session.
	Crashed string
}

// Each runs test on every golden bucket, after the migration that it needs.
func Each(t *testing.T, test func(*testing.T, Bucket)) {
	entries, err := files.ReadDir("testdata")
	must(t, err)
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) { test(t, open(t, entry.Name())) })
	}
}

func open(t *testing.T, file string) Bucket {
	g := Bucket{Owner: cluster.Owner{Issuer: "https://first.berth.test", Subject: "ann"}}
	if _, err := fmt.Sscanf(file, "v%d.txt", &g.Version); err != nil {
		t.Fatalf("the name %s is not like v2.txt: %v", file, err)
	}
	dir := t.TempDir()
	sessions := map[string]string{}
	for key, content := range objects(t, file) {
		path := filepath.Join(dir, key)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, content, 0o600))
		var session struct {
			ID       string
			Metadata struct{ Role string }
		}
		if json.Unmarshal(content, &session) == nil {
			sessions[session.Metadata.Role] = session.ID
		}
	}
	g.Parent, g.Fork, g.Deleted = sessions["parent"], sessions["fork"], sessions["deleted"]
	g.Crashed = sessions["crashed"]

	raw, err := bucket.Open(t.Context(), dir)
	must(t, err)
	g.Keys, err = snapshot.OpenUsed(t.Context(), raw, []byte(MasterKey))
	must(t, err)
	if g.Keys.Tagged() != (g.Version > 1) {
		t.Fatalf("a bucket of version %d counts as tagged: %t", g.Version, g.Keys.Tagged())
	}
	tagKey := g.Keys.TagKey()
	if g.Version == 1 {
		g.Owner = g.Owner.Legacy()
		_, err := tagged.Migrate(t.Context(), raw, tagKey)
		must(t, err)
	}
	g.Bucket = tagged.Bucket(raw, tagKey)
	return g
}

func objects(t *testing.T, file string) map[string][]byte {
	text, err := files.ReadFile("testdata/" + file)
	must(t, err)
	all := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		key, rest, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		switch encoding, content, _ := strings.Cut(rest, " "); encoding {
		case "empty", "text":
			all[key] = []byte(content)
		case "base64":
			all[key], err = base64.StdEncoding.DecodeString(content)
			must(t, err)
		default:
			t.Fatalf("%s has the line %q", file, line)
		}
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
