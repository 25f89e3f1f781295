package packages

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/therootcompany/xz"
)

// Limits on a Packages file, once it is unpacked.
const (
	maxPackagesBytes = 1 << 30
	maxPackagesLine  = 4 << 20
)

// A deb is a package as a Packages file lists it.
type deb struct {
	name, version string
	sum           digest
	size          int64
}

func (a archive) releaseFile(suite, file string) resource {
	return resource{what: suite + "/" + file, url: a.file("dists/" + suite + "/" + file), accept: "*/*"}
}

// readRelease returns the lists of a suite, by their paths in it.
func (x *exchange) readRelease(a archive, suite string) (map[string]resource, error) {
	lists := map[string]resource{}
	read := func(release []byte) error {
		byHash := bytes.Contains(release, []byte("Acquire-By-Hash: yes"))
		var field string
		for line := range strings.Lines(string(release)) {
			if line[0] != ' ' {
				field = strings.TrimSpace(line)
				continue
			}
			words := strings.Fields(line)
			if field != "SHA256:" || len(words) != 3 || !aptListPath.MatchString("dists/"+suite+"/"+words[2]) {
				continue
			}
			file := words[2]
			list := resource{what: suite + "/" + file, digest: newDigest("sha256", words[0]), isList: true}
			if byHash {
				file = path.Join(path.Dir(file), "by-hash/SHA256", list.digest.hex)
			}
			list.url = a.file("dists/" + suite + "/" + file)
			list.size, _ = strconv.ParseInt(words[1], 10, 64) // it only refuses early
			if !list.digest.none() {
				lists[words[2]] = list
			}
		}
		return nil
	}
	err := x.parse(a.releaseFile(suite, "InRelease"), read)
	if isMissing(err) {
		err = x.parse(a.releaseFile(suite, "Release"), read)
	}
	return lists, err
}

// findDeb searches those of a suite's lists that could have the file.
func (x *exchange) findDeb(a archive, suite, file, architecture string) (deb, error) {
	lists, err := x.readRelease(a, suite)
	if err != nil {
		return deb{}, err
	}
	folders := []string{"binary-" + architecture}
	if architecture == "all" {
		folders = []string{"binary-amd64", "binary-all"}
	}
	var components []string
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		if component, _, _ := strings.Cut(name, "/"); strings.Contains(file, "/"+component+"/") {
			components = append(components, component)
		}
	}
	for _, component := range slices.Compact(components) {
		for _, folder := range folders {
			// Archives list forms that they do not have, the plain one above all.
			for _, form := range []string{".xz", ".gz", ""} {
				list, ok := lists[component+"/"+folder+"/Packages"+form]
				if !ok {
					continue
				}
				found, listed, err := x.searchList(list, file)
				if isMissing(err) {
					continue
				}
				if listed || err != nil {
					return found, err
				}
				break
			}
		}
	}
	return deb{}, missing("%s does not list %s", suite, file)
}

// searchList looks in a table that is made once from each Packages file, and is a fifth of its size.
func (x *exchange) searchList(list resource, file string) (found deb, listed bool, err error) {
	store, key := x.cache.store, list.key(x.upstream)
	table, err := store.getWhole(x.ctx, keyOf(key, "table"), func(ctx context.Context, table *download) error {
		packed, err := store.getWhole(ctx, key, x.puller(list))
		if err != nil {
			return err
		}
		defer packed.release()
		rows := bufio.NewWriterSize(table, 128<<10)
		if err := tabulate(rows, packed.content(), path.Ext(list.what)); err != nil {
			return failed("the registry's %s cannot be read: %v", list.what, err)
		}
		return rows.Flush()
	})
	if err != nil {
		return deb{}, false, err
	}
	defer table.release()
	prefix := []byte(file + " ")
	rows := bufio.NewScanner(table.content())
	rows.Buffer(make([]byte, 128<<10), maxPackagesLine)
	for rows.Scan() {
		if row, ok := bytes.CutPrefix(rows.Bytes(), prefix); ok {
			var sum string
			_, err := fmt.Sscan(string(row), &found.name, &found.version, &sum, &found.size)
			found.sum = newDigest("sha256", sum)
			if err == nil && !found.sum.none() {
				return found, true, nil
			}
		}
	}
	return deb{}, false, rows.Err()
}

// tabulate writes a row for each package.
func tabulate(rows *bufio.Writer, packages io.Reader, extension string) (err error) {
	switch extension {
	case ".xz":
		packages, err = xz.NewReader(packages, 0)
	case ".gz":
		packages, err = gzip.NewReader(packages)
	}
	if err != nil {
		return err
	}
	columns := []string{"Filename", "Package", "Version", "SHA256", "Size"}
	row := make([]string, len(columns))
	lines := bufio.NewScanner(io.MultiReader(io.LimitReader(packages, maxPackagesBytes), strings.NewReader("\n\n")))
	lines.Buffer(nil, maxPackagesLine)
	for lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		if i := slices.Index(columns, string(field)); i >= 0 {
			row[i] = fmt.Sprintf("%.*s", maxPathBytes, bytes.TrimSpace(value))
		} else if len(field) == 0 {
			if !slices.Contains(row, "") {
				fmt.Fprintln(rows, strings.Join(row, " "))
			}
			clear(row)
		}
	}
	return lines.Err()
}
