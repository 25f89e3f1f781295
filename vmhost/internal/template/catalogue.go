//go:build linux

package template

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// Owner is the tenant whose templates are meant, or Shared.
type Owner string

// Shared owns the templates that every tenant may use.
const Shared Owner = ""

func (o Owner) prefix() string {
	if o == Shared {
		return sharedPrefix
	}
	return "tenants/" + string(o) + "/" + sharedPrefix
}

// newFolder returns the prefix for one upload. Collection spares all of a folder
// that is still growing, so one that uploads shared might never be collected.
func (o Owner) newFolder() string { return o.prefix() + strings.ToLower(rand.Text()) + "/" }

// key ends in "record", so collection keeps the manifests that the catalogue names.
func (o Owner) key() string { return o.prefix() + "record" }

const (
	catalogueFormat = 1
	maxVersions     = 256  // of all of an owner's templates together
	maxDeletedNames = 1024 // whose last version is remembered
)

// catalogue is all of one owner's templates. As one object, it costs a create one
// read, and lets a base be added only to a version that still exists.
type catalogue struct {
	Format    int                `json:"format"`
	Templates map[string]*series `json:"templates"`
}

// series is the versions of one name. It outlives them, so that no number means two things.
type series struct {
	Last      int        `json:"last"`
	ChangedAt time.Time  `json:"changed_at"`
	Versions  []*edition `json:"versions"` // oldest first
	// Tags is used through [series.tags].
	Tags map[string]storedTag `json:"tags,omitzero"`
}

type edition struct {
	Number    int       `json:"number"`
	CreatedAt time.Time `json:"created_at"`
	Build     string    `json:"build,omitempty"`
	// Image is the template's files, and Roots what runtimes have made of them, by format. A version with no Roots
	// was stored with no tar: its Image is a microVM's root, and Converted has what other runtimes have made of that.
	Image     stored.Set            `json:"image"`
	Roots     map[string]stored.Set `json:"roots,omitempty"`
	Converted map[string]stored.Set `json:"converted,omitempty"`
	// About is a manifest of no files, whose description is a [protocol.TemplateContents].
	About snapshot.Ref `json:"about"`
	Bases []storedBase `json:"bases"` // oldest first
}

type storedBase struct {
	Family string        `json:"family"`
	Shape  runtime.Shape `json:"shape"`
	stored.Set
}

// versions returns those of a name, oldest first.
func (c *catalogue) versions(name string) []*edition {
	if s := c.Templates[name]; s != nil {
		return s.Versions
	}
	return nil
}

// edition returns a version, the latest for zero, or nil.
func (c *catalogue) edition(name string, number int) *edition {
	for _, e := range slices.Backward(c.versions(name)) {
		if number == 0 || e.Number == number {
			return e
		}
	}
	return nil
}

func (c *catalogue) checkRoom() error {
	count := 0
	for _, s := range c.Templates {
		count += len(s.Versions)
	}
	if count >= maxVersions {
		return protocol.ErrLimitExceeded.Errorf("there are already %d versions of templates; delete some", maxVersions)
	}
	return nil
}

// forgetOldNames bounds the series that have no versions left.
func (c *catalogue) forgetOldNames() {
	deleted := slices.SortedFunc(maps.Keys(c.Templates), func(a, b string) int {
		return c.Templates[b].ChangedAt.Compare(c.Templates[a].ChangedAt)
	})
	deleted = slices.DeleteFunc(deleted, func(name string) bool { return len(c.versions(name)) > 0 })
	for _, name := range deleted[min(len(deleted), maxDeletedNames):] {
		delete(c.Templates, name)
	}
}

func (e *edition) root(format string) (root stored.Set, found bool) {
	switch {
	case e.Roots != nil:
		root, found = e.Roots[format]
	case format == image.Ext4Format:
		root, found = e.Image, true
	default:
		root, found = e.Converted[format]
	}
	return root, found
}

// addRoot returns the version's root in a format, which is ours unless it had one.
func (e *edition) addRoot(format string, ours stored.Set) stored.Set {
	if theirs, found := e.root(format); found {
		return theirs
	}
	switch {
	case e.Roots != nil:
		e.Roots[format] = ours
	case e.Converted != nil:
		e.Converted[format] = ours
	default:
		e.Converted = map[string]stored.Set{format: ours}
	}
	return ours
}

func (e *edition) base(family string, shape runtime.Shape) (stored.Set, bool) {
	i := slices.IndexFunc(e.Bases, func(b storedBase) bool { return b.Family == family && b.Shape == shape })
	if i < 0 {
		return stored.Set{}, false
	}
	return e.Bases[i].Set, true
}

// addBase makes room by dropping the oldest base of another family. Its sessions keep it alive.
// A host's default shape is added even if there is no room.
func (e *edition) addBase(base storedBase, isDefault bool) error {
	if len(e.Bases) >= maxShapes {
		i := slices.IndexFunc(e.Bases, func(b storedBase) bool { return b.Family != base.Family })
		if i >= 0 {
			e.Bases = slices.Delete(e.Bases, i, i+1)
		} else if !isDefault {
			return errTooManyShapes
		}
	}
	e.Bases = append(e.Bases, base)
	return nil
}

func (l *Library) read(ctx context.Context, owner Owner) (*catalogue, bucket.ETag, error) {
	data, tag, err := l.sets.bucket.Get(ctx, owner.key())
	if errors.Is(err, bucket.ErrNotFound) {
		return &catalogue{Format: catalogueFormat, Templates: map[string]*series{}}, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	var c catalogue
	if json.Unmarshal(data, &c) != nil || !c.wellFormed() {
		const damaged = "%s is not a catalogue of templates in format %d, and is left in place"
		return nil, "", protocol.ErrSnapshotDamaged.Errorf(damaged, owner.key(), catalogueFormat)
	}
	return &c, tag, nil
}

// wellFormed also keeps a digest from leading out of the cache.
func (c *catalogue) wellFormed() bool {
	badDigest := func(set stored.Set) bool { return !protocol.ValidName(set.Digest) }
	bad := func(e *edition) bool { return e == nil || slices.ContainsFunc(e.sets(), badDigest) }
	for _, s := range c.Templates {
		if s == nil || slices.ContainsFunc(s.Versions, bad) {
			return false
		}
	}
	return c.Format == catalogueFormat && c.Templates != nil
}

// sets returns the version's files, roots and bases.
func (e *edition) sets() []stored.Set {
	sets := slices.AppendSeq([]stored.Set{e.Image}, maps.Values(e.Roots))
	sets = slices.AppendSeq(sets, maps.Values(e.Converted))
	for _, base := range e.Bases {
		sets = append(sets, base.Set)
	}
	return sets
}

// update applies change to the catalogue as it is, again if someone else writes first.
func (l *Library) update(ctx context.Context, owner Owner, change func(*catalogue) error) error {
	for {
		c, tag, err := l.read(ctx, owner)
		if err != nil {
			return err
		}
		if err := change(c); err != nil {
			return err
		}
		data, err := json.Marshal(c)
		if err != nil {
			return err
		}
		_, err = l.sets.bucket.Swap(ctx, owner.key(), tag, data)
		if !errors.Is(err, bucket.ErrConflict) || ctx.Err() != nil {
			return err
		}
	}
}

// EmptyCatalogue returns a value into which a catalogue can be decoded.
func EmptyCatalogue() snapshot.Referrer { return new(catalogue) }

func (c *catalogue) References() (refs []snapshot.Ref) {
	for name := range c.Templates {
		for _, version := range c.versions(name) {
			if version == nil {
				continue // the catalogue is damaged, which its readers report
			}
			refs = append(refs, version.About)
			for _, set := range version.sets() {
				refs = append(refs, set.Manifest)
			}
		}
	}
	return refs
}
