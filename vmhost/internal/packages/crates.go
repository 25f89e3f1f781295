package packages

import (
	"bytes"
	"encoding/json"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	crateName    = `[A-Za-z0-9][\w-]{0,63}`
	crateVersion = `\d[A-Za-z0-9.+-]{0,255}`
	// cratesConfig is that of crates.io itself. Its API is not served, and is left to the session's network.
	cratesConfig = `{"dl":"https://` + cratesFilesHost + `/crates","api":"https://crates.io"}`
)

var (
	crateNamePattern    = regexp.MustCompile(`^` + crateName + `$`)
	crateVersionPattern = regexp.MustCompile(`^` + crateVersion + `$`)
	// cratePath matches NAME/VERSION/download, which cargo asks for, and NAME/NAME-VERSION.crate.
	cratePath = regexp.MustCompile(`^/crates/(` + crateName + `)/(?:(` + crateVersion + `)/download|([^/]+)\.crate)$`)
)

// A crate is one line of the sparse index: a version.
type crate struct {
	members       object
	name, version string
	digest        digest
}

func (x *exchange) serveCrates(urlPath string) error {
	if plainHost(x.r.Host) == cratesFilesHost {
		return x.serveCrateFile(urlPath)
	}
	if urlPath == "/config.json" {
		return x.sendText(cratesConfig, plainJSON)
	}
	name := strings.ToLower(path.Base(urlPath))
	if !crateNamePattern.MatchString(name) || urlPath != "/"+cratePrefix(name)+"/"+name {
		return errNoSuchPath
	}
	x.event.Name = name
	return x.sendRendered(plainText, func(w io.Writer) error {
		return x.readCrates(name, func(rules packageRules, versions []crate) error {
			return renderCrates(w, rules, versions)
		})
	})
}

// cratePrefix returns the folder of the index that holds a name.
func cratePrefix(name string) string {
	switch len(name) {
	case 1:
		return "1"
	case 2:
		return "2"
	case 3:
		return "3/" + name[:1]
	}
	return name[:2] + "/" + name[2:4]
}

// readCrates passes the versions of a crate to work, if the lists allow its name.
func (x *exchange) readCrates(name string, work func(packageRules, []crate) error) error {
	name = strings.ToLower(name)
	rules, err := x.rules.forPackage(crates, name)
	if err != nil {
		return err
	}
	want := resource{what: name, url: x.upstream.at(cratePrefix(name) + "/" + name), accept: anyType}
	return x.parse(want, func(index []byte) error {
		versions := parseCrates(name, index)
		if len(versions) == 0 && len(bytes.TrimSpace(index)) > 0 {
			return errUnreadable(name)
		}
		return work(rules, versions)
	})
}

// parseCrates leaves out the lines that it cannot read, as cargo does, and those of other crates.
func parseCrates(name string, index []byte) (versions []crate) {
	for line := range bytes.Lines(index) {
		var c crate
		if json.Unmarshal(line, &c.members) != nil {
			continue
		}
		var sum string
		c.members.get("name", &c.name)
		c.members.get("vers", &c.version)
		c.members.get("cksum", &sum)
		c.digest = newDigest("sha256", sum)
		isOwn := crateNamePattern.MatchString(c.name) && strings.EqualFold(c.name, name)
		if isOwn && crateVersionPattern.MatchString(c.version) && !c.digest.none() {
			versions = append(versions, c)
		}
	}
	return versions
}

// renderCrates yanks the versions that may not be chosen. Cargo then takes them only from Cargo.lock.
func renderCrates(w io.Writer, rules packageRules, versions []crate) error {
	var refusal error
	offered := false
	for _, c := range versions {
		if err := rules.check(c.version, c.digest); err != nil {
			refusal = err
			c.members.set("yanked", true)
			continue
		}
		offered = true
		if rules.checkPinned(c.digest, "Cargo.lock") != nil {
			c.members.set("yanked", true)
		}
	}
	if !offered && refusal != nil {
		return refusal
	}
	lines := json.NewEncoder(w)
	lines.SetEscapeHTML(false)
	for _, c := range versions {
		if err := lines.Encode(c.members); err != nil {
			return err
		}
	}
	return nil
}

func (x *exchange) serveCrateFile(urlPath string) error {
	m := cratePath.FindStringSubmatch(urlPath)
	if m == nil {
		return errNoSuchPath
	}
	name, version := m[1], m[2]
	if version == "" {
		version = strings.TrimPrefix(m[3], name+"-")
	}
	if !crateVersionPattern.MatchString(version) {
		return errNoSuchPath
	}
	x.event.Name, x.event.Version = name, version
	x.isPackage = true
	var found crate
	err := x.readCrates(name, func(rules packageRules, versions []crate) error {
		i := slices.IndexFunc(versions, func(c crate) bool { return c.version == version })
		if i < 0 {
			return missing("the registry does not have %s %s", name, version)
		}
		found = versions[i]
		return rules.check(version, found.digest)
	})
	if err != nil {
		return err
	}
	template, err := x.readDownloadTemplate()
	if err != nil {
		return err
	}
	return x.sendFile(resource{what: found.name + " " + version, url: found.url(template), digest: found.digest})
}

// readDownloadTemplate returns where the upstream keeps its files.
func (x *exchange) readDownloadTemplate() (string, error) {
	var config struct{ DL string }
	want := resource{what: "config.json", url: x.upstream.at("config.json"), accept: anyType}
	err := x.parse(want, func(index []byte) error {
		if json.Unmarshal(index, &config) != nil || config.DL == "" {
			return failed("the registry's config.json does not say where its files are")
		}
		return nil
	})
	return config.DL, err
}

// url fills in a template as cargo does.
func (c crate) url(template string) string {
	filled := strings.NewReplacer(
		"{crate}", c.name, "{version}", c.version, "{sha256-checksum}", c.digest.hex,
		"{prefix}", cratePrefix(c.name), "{lowerprefix}", strings.ToLower(cratePrefix(c.name)),
	).Replace(template)
	if filled == template {
		return strings.TrimSuffix(template, "/") + "/" + c.name + "/" + c.version + "/download"
	}
	return filled
}
