package image

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
)

// A registry is PyPI or npm's, or the host's mirror of it.
type registry struct {
	url           string // it may hold a login
	authorization string
	caFile        string
	variable      string // the one that sets url
}

// hostRegistries follows the settings of the host's pip and npm, which need not be installed. It is keyed by manager.
func hostRegistries(host fs.FS, getenv func(string) string) map[string]registry {
	return map[string]registry{"pip": pipRegistry(host, getenv), "npm": npmRegistry(host, getenv)}
}

func pipRegistry(host fs.FS, getenv func(string) string) registry {
	home := getenv("HOME")
	config := cmp.Or(getenv("XDG_CONFIG_HOME"), path.Join(home, ".config"))
	settings := readSettings(host, "/etc/xdg/pip/pip.conf", "/etc/pip.conf",
		path.Join(home, ".pip/pip.conf"), path.Join(config, "pip/pip.conf"), getenv("PIP_CONFIG_FILE"))
	setting := func(name string) string {
		return cmp.Or(settings["install."+name], settings["global."+name])
	}
	index := cmp.Or(getenv("PIP_INDEX_URL"), setting("index-url"), setting("index_url"), "https://pypi.org/simple")
	return registry{url: index, caFile: cmp.Or(getenv("PIP_CERT"), setting("cert")), variable: "PIP_INDEX_URL"}
}

var npmVariable = regexp.MustCompile(`\$\{\w+}`)

func npmRegistry(host fs.FS, getenv func(string) string) registry {
	fromEnv := func(name string) string {
		return cmp.Or(getenv("npm_config_"+name), getenv("NPM_CONFIG_"+strings.ToUpper(name)))
	}
	settings := readSettings(host, "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc",
		cmp.Or(fromEnv("userconfig"), path.Join(getenv("HOME"), ".npmrc")))
	setting := func(name string) string {
		return npmVariable.ReplaceAllStringFunc(strings.Trim(settings[name], `"'`), func(reference string) string {
			return os.Expand(reference, getenv)
		})
	}
	r := registry{
		url:      cmp.Or(fromEnv("registry"), setting("registry"), "https://registry.npmjs.org"),
		caFile:   cmp.Or(fromEnv("cafile"), setting("cafile")),
		variable: "npm_config_registry",
	}
	// A login is for a URL without its scheme, and for all below it.
	_, scope, _ := strings.Cut(withoutCredentials(r.url), "://")
	for scope = path.Clean(scope); scope != "." && scope != "/" && r.authorization == ""; scope = path.Dir(scope) {
		if token := setting("//" + scope + "/:_authToken"); token != "" {
			r.authorization = "Bearer " + token
		} else if login := setting("//" + scope + "/:_auth"); login != "" {
			r.authorization = "Basic " + login
		}
	}
	return r
}

// readSettings returns the "key = value" lines of the files that we may read, of which later ones win.
// A key under [section] is "section.key".
func readSettings(host fs.FS, names ...string) map[string]string {
	settings := map[string]string{}
	for _, name := range names {
		var section string
		for _, line := range readLines(host, strings.TrimPrefix(path.Clean(name), "/")) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "[") {
				section = strings.Trim(line, "[]") + "."
			} else if key, value, ok := strings.Cut(line, "="); ok {
				settings[section+strings.TrimSpace(key)] = strings.TrimSpace(value)
			}
		}
	}
	return settings
}
