//go:build linux

package template

import "github.com/berth-sh/berth/vmhost/internal/snapshot"

// EmptyCatalogue returns a value into which a catalogue can be decoded.
func EmptyCatalogue() snapshot.Referrer { return new(catalogue) }

// References implements [snapshot.Referrer].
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
