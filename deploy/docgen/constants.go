package docgen

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// constants has what the product declares, exported or not, under names that survive a move:
//
//	PACKAGE.NAME           a constant
//	PACKAGE.FUNCTION.NAME  a constant inside a function or a method
//	PACKAGE.VARIABLE.NAME  a constant field of the struct that a variable starts as
//	ts.NAME                a number that the page or the TypeScript SDK declares
//
// A name has several values if packages share their name.
type constants map[string][]types.TypeAndValue

func loadConstants(root string) (constants, error) {
	sources, err := listPackages(root)
	if err != nil {
		return nil, err
	}
	l := &loader{sources: sources, checked: map[string]*types.Package{}, files: token.NewFileSet(), found: constants{}}
	for path := range sources {
		if _, err := l.Import(path); err != nil {
			return nil, err
		}
	}
	return l.found, l.found.addTypeScript(root)
}

// as returns a cell that writes a named integer in this format.
func (c constants) as(format func(int64) string) cell {
	return func(name string, _ ...string) (string, error) {
		declared := c[name]
		if len(declared) == 0 {
			return "", fmt.Errorf("the code has no constant %s%s", name, c.suggest(name))
		}
		if len(declared) > 1 {
			return "", fmt.Errorf("the code declares %s in %d places: rename one", name, len(declared))
		}
		value, exact := constant.Int64Val(constant.ToInt(declared[0].Value))
		if !exact {
			return "", fmt.Errorf("%s is no integer", name)
		}
		return format(value), nil
	}
}

// suggest says which other packages have a name, since it may have moved to one of them.
func (c constants) suggest(name string) string {
	_, wanted, _ := strings.Cut(name, ".")
	var others []string
	for other := range c {
		if _, identifier, _ := strings.Cut(other, "."); strings.EqualFold(identifier, wanted) {
			others = append(others, other)
		}
	}
	if others == nil {
		return ""
	}
	slices.Sort(others)
	return ", but has " + strings.Join(others, " and ")
}

func (c constants) add(name string, declared types.TypeAndValue) {
	if declared.Value != nil {
		c[name] = append(c[name], declared)
	}
}

// typeScriptNumber matches a declaration whose value reads the same in Go.
var typeScriptNumber = regexp.MustCompile(`(?m)^(?:export )?const (\w+) = (\d[\d_ <*]*);`)

func (c constants) addTypeScript(root string) error {
	for _, pattern := range []string{"web/client/*.ts", "web/app/*.ts", "web/app/views/*.ts"} {
		files, err := filepath.Glob(filepath.Join(root, pattern))
		if err != nil {
			return err
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			for _, match := range typeScriptNumber.FindAllStringSubmatch(string(text), -1) {
				declared, err := types.Eval(token.NewFileSet(), nil, token.NoPos, match[2])
				if err != nil {
					return fmt.Errorf("%s: %w", file, err)
				}
				c.add("ts."+match[1], declared)
			}
		}
	}
	return nil
}

// source is a package, as go list describes it.
type source struct {
	ImportPath, Name, Dir string
	GoFiles               []string
}

// listPackages returns the product's packages, and the standard ones that limits are written with.
func listPackages(root string) (map[string]source, error) {
	list := exec.Command("go", "list", "-e", "-find", "-json=ImportPath,Name,Dir,GoFiles",
		"./gateway/...", "./protocol/...", "./vmhost/...", "math", "time")
	list.Dir = root
	list.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64")
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	sources := map[string]source{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var s source
		if err := decoder.Decode(&s); err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		sources[s.ImportPath] = s
	}
	return sources, nil
}

// loader type-checks declarations from their source. It compiles nothing and reads no dependency,
// so it takes about a second. A constant that needs a dependency has no integer value.
type loader struct {
	sources map[string]source
	checked map[string]*types.Package
	files   *token.FileSet
	found   constants
}

// Import implements [types.Importer].
func (l *loader) Import(path string) (*types.Package, error) {
	if checked, ok := l.checked[path]; ok {
		return checked, nil
	}
	s, ok := l.sources[path]
	if !ok {
		return nil, fmt.Errorf("%s is not loaded", path)
	}
	var files []*ast.File
	for _, name := range s.GoFiles {
		file, err := parser.ParseFile(l.files, filepath.Join(s.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	config := types.Config{Importer: l, IgnoreFuncBodies: true, Error: func(error) {}}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	checked, _ := config.Check(path, l.files, files, info) // it fails wherever a dependency is used
	l.checked[path] = checked
	for _, name := range checked.Scope().Names() {
		if declared, ok := checked.Scope().Lookup(name).(*types.Const); ok {
			l.found.add(s.Name+"."+name, types.TypeAndValue{Type: declared.Type(), Value: declared.Val()})
		}
	}
	for _, initializer := range info.InitOrder {
		l.addFields(s.Name+"."+initializer.Lhs[0].Name(), initializer.Rhs, info)
	}
	for _, file := range files {
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok {
				l.addLocals(checked, function)
			}
		}
	}
	return checked, nil
}

// addLocals evaluates a function's constants as if they stood outside it, since its body is not checked.
func (l *loader) addLocals(pkg *types.Package, function *ast.FuncDecl) {
	for node := range ast.Preorder(function) {
		declaration, ok := node.(*ast.GenDecl)
		if !ok || declaration.Tok != token.CONST {
			continue
		}
		for _, spec := range declaration.Specs {
			spec := spec.(*ast.ValueSpec)
			for i, value := range spec.Values {
				info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
				if types.CheckExpr(l.files, pkg, function.Name.Pos(), value, info) == nil {
					l.found.add(pkg.Name()+"."+function.Name.Name+"."+spec.Names[i].Name, info.Types[value])
				}
			}
		}
	}
}

func (l *loader) addFields(variable string, value ast.Expr, info *types.Info) {
	literal, ok := value.(*ast.CompositeLit)
	if !ok {
		return
	}
	for _, element := range literal.Elts {
		if field, ok := element.(*ast.KeyValueExpr); ok {
			l.found.add(variable+"."+types.ExprString(field.Key), info.Types[field.Value])
		}
	}
}
