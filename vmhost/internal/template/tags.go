//go:build linux

package template

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// storedTag names a version that exists.
type storedTag struct {
	Version int       `json:"version"`
	SetAt   time.Time `json:"set_at"`
}

// Labels are what a new version is known by, beside its number.
type Labels struct {
	Tags []string
	// Follows, unless zero, is the version that is rebuilt. Its tags move in place of Tags, and no others.
	Follows int
	// Build is the id of a background build, or empty.
	Build string
}

// tags returns the map to read or change. In a series from before tags, the latest version is the default.
func (s *series) tags() map[string]storedTag {
	if s.Tags != nil {
		return s.Tags
	}
	s.Tags = map[string]storedTag{}
	if len(s.Versions) > 0 {
		latest := s.Versions[len(s.Versions)-1]
		s.Tags[protocol.DefaultTag] = storedTag{latest.Number, latest.CreatedAt}
	}
	return s.Tags
}

// tagsFor returns those that move to a new version.
func (s *series) tagsFor(labels Labels) (names []string) {
	if labels.Follows == 0 && len(labels.Tags) == 0 {
		return []string{protocol.DefaultTag}
	}
	if labels.Follows == 0 {
		return labels.Tags
	}
	for name, tag := range s.tags() {
		if tag.Version == labels.Follows {
			names = append(names, name)
		}
	}
	return names
}

// tagsOf returns all of a template's, by name.
func (c *catalogue) tagsOf(name string) (list []protocol.Tag) {
	tags := c.Templates[name].tags()
	for _, tag := range slices.Sorted(maps.Keys(tags)) {
		if e := c.edition(name, tags[tag].Version); e != nil {
			list = append(list, protocol.Tag{Name: tag, Version: e.Number, Build: e.Build, SetAt: tags[tag].SetAt})
		}
	}
	return list
}

func (c *catalogue) setTags(name string, version int, tags []string) error {
	for _, tag := range tags {
		c.Templates[name].tags()[tag] = storedTag{version, time.Now().UTC()}
	}
	count := 0
	for _, s := range c.Templates {
		count += len(s.Tags)
	}
	if count > protocol.MaxTags {
		return protocol.ErrLimitExceeded.Errorf("templates may have %d tags in all; remove some", protocol.MaxTags)
	}
	return nil
}

// deleteVersions removes one, or all for zero, with its tags. The default goes back to an earlier one that has none.
func (s *series) deleteVersions(number int) {
	tags := s.tags()
	wasDefault := tags[protocol.DefaultTag].Version == number
	s.Versions = slices.DeleteFunc(s.Versions, func(e *edition) bool { return number == 0 || e.Number == number })
	maps.DeleteFunc(tags, func(_ string, tag storedTag) bool { return number == 0 || tag.Version == number })
	if !wasDefault {
		return
	}
	tagged := map[int]bool{}
	for _, tag := range tags {
		tagged[tag.Version] = true
	}
	for _, e := range s.Versions {
		if e.Number < number && !tagged[e.Number] {
			tags[protocol.DefaultTag] = storedTag{e.Number, time.Now().UTC()}
		}
	}
}

// ChangeTags removes some, then points others at a version of the owner's own template, or the latest for zero.
func (l *Library) ChangeTags(
	ctx context.Context, owner Owner, name string, number int, change protocol.TagChange,
) (changed protocol.Template, err error) {
	if name == Default {
		return changed, protocol.ErrInvalidRequest.Errorf("the template %q is built in, and has no tags", Default)
	}
	for _, tags := range [][]string{change.Set, change.Remove} {
		if err := protocol.CheckTags(tags); err != nil {
			return changed, err
		}
	}
	err = l.update(ctx, owner, func(c *catalogue) error {
		e := c.edition(name, number)
		if e == nil {
			return owner.lacks(name)
		}
		for _, tag := range change.Remove {
			delete(c.Templates[name].tags(), tag)
		}
		if err := c.setTags(name, e.Number, change.Set); err != nil {
			return err
		}
		changed = c.version(owner, name, e).summary()
		return nil
	})
	return changed, err
}
