package e2e

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// The client verbs work on macOS and Windows. Checking types there takes seconds, where compiling takes minutes.
func TestClientCompilesForOtherSystems(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		t.Run(system, func(t *testing.T) {
			listing := ListInCheckout(t, "env", "GOOS="+system, "CGO_ENABLED=0", "go", "list", "-buildvcs=false",
				"-deps", "-test",
				"-json=ImportPath,Dir,GoFiles,ImportMap", "./gateway/cmd/berth")
			checked := checkedPackages{"unsafe": types.Unsafe}
			for packages := json.NewDecoder(strings.NewReader(strings.Join(listing, "\n"))); packages.More(); {
				var pkg listedPackage
				Must(t, packages.Decode(&pkg))
				if pkg.ImportPath != "unsafe" && !strings.HasSuffix(pkg.ImportPath, ".test") {
					checked.add(t, pkg)
				}
			}
			if main := checked[ModulePath+"gateway/cmd/berth"]; main == nil || main.Scope().Lookup("main") == nil {
				t.Error("there is no main function")
			}
		})
	}
}

type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
}

type checkedPackages map[string]*types.Package

var checkedFiles = token.NewFileSet()

// add checks a package whose imports have been added. Of other modules it reads only the declarations.
func (c checkedPackages) add(t *testing.T, pkg listedPackage) {
	var files []*ast.File
	for _, name := range pkg.GoFiles {
		file, err := parser.ParseFile(checkedFiles, filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution)
		Must(t, err)
		files = append(files, file)
	}
	config := types.Config{
		Importer:         importFrom{c, pkg.ImportMap},
		IgnoreFuncBodies: !strings.HasPrefix(pkg.ImportPath, ModulePath),
		Error:            func(err error) { t.Error(err) },
	}
	path, _, _ := strings.Cut(pkg.ImportPath, " ") // a variant for tests has a suffix
	c[pkg.ImportPath], _ = config.Check(path, checkedFiles, files, nil)
}

type importFrom struct {
	checked checkedPackages
	renamed map[string]string
}

func (i importFrom) Import(path string) (*types.Package, error) {
	if renamed, ok := i.renamed[path]; ok {
		path = renamed
	}
	if pkg := i.checked[path]; pkg != nil {
		return pkg, nil
	}
	return nil, fmt.Errorf("%s was not listed", path)
}
