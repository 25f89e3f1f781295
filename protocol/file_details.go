package protocol

import (
	"net/url"
	"strings"
	"unicode/utf8"
)

// Limits on the extended attributes of one file, as an upload sets them and as details show them.
const (
	MaxAttributes         = 64
	MaxAttributeNameBytes = 255
	MaxAttributeBytes     = 4096 // all names and values together
)

// AttributeSpace starts the name of every extended attribute that the file routes set or show.
const AttributeSpace = "user."

// FileDetails is what takes more than a stat to find out.
type FileDetails struct {
	// Owner and Group are names, or numbers if the guest has no name for them.
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Resolved is set for a symbolic link that leads to something exportable.
	Resolved *ResolvedLink `json:"resolved,omitempty"`
	// Attributes has the extended attributes that are text. A link has those of what it leads to.
	Attributes map[string]string `json:"attributes,omitempty"`
}

// ResolvedLink is where a symbolic link leads in the end.
type ResolvedLink struct {
	Path string   `json:"path"`
	Type FileType `json:"type"`
	Mode string   `json:"mode"`
}

// Weight is the bytes of f that have no fixed size, with a share for keeping each attribute. Lists are bounded by it.
func (f FileInfo) Weight() int {
	const perAttribute = 64
	weight := len(f.Path) + len(f.Name) + len(f.Target)
	d := f.Details
	if d == nil {
		return weight
	}
	weight += len(d.Owner) + len(d.Group)
	if d.Resolved != nil {
		weight += len(d.Resolved.Path)
	}
	for name, value := range d.Attributes {
		weight += perAttribute + len(name) + len(value)
	}
	return weight
}

// AttributeChange is what an upload does to its file's extended attributes. The others stay.
type AttributeChange struct {
	// Clear, unless empty, first removes those whose names start with it.
	Clear string            `json:"clear,omitempty"`
	Set   map[string]string `json:"set,omitempty"`
}

// IsZero reports whether c changes nothing.
func (c AttributeChange) IsZero() bool { return c.Clear == "" && len(c.Set) == 0 }

// Values returns c as the query of a URL.
func (c AttributeChange) Values() url.Values {
	values := url.Values{}
	if c.Clear != "" {
		values.Set("clear_attributes", c.Clear)
	}
	for name, value := range c.Set {
		values.Add("attribute", name+"="+value)
	}
	return values
}

// ParseAttributeChange reads what [AttributeChange.Values] writes.
func ParseAttributeChange(query url.Values) (AttributeChange, error) {
	c := AttributeChange{Clear: query.Get("clear_attributes"), Set: map[string]string{}}
	if c.Clear != "" && (!strings.HasPrefix(c.Clear, AttributeSpace) || len(c.Clear) > MaxAttributeNameBytes) {
		return c, ErrInvalidRequest.Errorf("clear_attributes must be the start of a name, from %q on", AttributeSpace)
	}
	total := 0
	for _, pair := range query["attribute"] {
		name, value, found := strings.Cut(pair, "=")
		named := strings.HasPrefix(name, AttributeSpace) && name != AttributeSpace && !strings.Contains(name, "\x00")
		if !found || !named || !utf8.ValidString(pair) {
			return c, ErrInvalidRequest.Errorf("an attribute is %sNAME=VALUE in UTF-8, not %.80q", AttributeSpace, pair)
		}
		if len(name) > MaxAttributeNameBytes {
			return c, ErrLimitExceeded.Errorf("the name of an attribute may have %d bytes", MaxAttributeNameBytes)
		}
		c.Set[name] = value
		total += len(name) + len(value)
	}
	if len(c.Set) > MaxAttributes || total > MaxAttributeBytes {
		return c, ErrLimitExceeded.Errorf(
			"a file may be given %d attributes, of %d bytes in all", MaxAttributes, MaxAttributeBytes)
	}
	return c, nil
}
