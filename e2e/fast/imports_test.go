package fast

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

func TestImportRules(t *testing.T) {
	t.Parallel()
	dependencies := linuxDependencies(t)
	services := []string{"gateway", "vmhost"}
	serverLibraries := []string{
		"github.com/redis", "github.com/minio", "github.com/labstack", "github.com/prometheus", "go.opentelemetry.io",
	}
	frontEnds := []string{
		"gateway/internal/httpapi", "gateway/internal/sockets", "gateway/internal/preview", "gateway/internal/mcpapi",
		"gateway/internal/e2b",
	}
	type rule struct {
		name                    string
		from, except, forbidden []string
	}
	rules := []rule{
		{name: "ProtocolImportsNeitherService", from: []string{"protocol"}, forbidden: services},
		{
			name: "GatewayDoesNotImportVMHost", from: []string{"gateway"}, except: []string{"gateway/cmd/berth"},
			forbidden: []string{"vmhost"},
		},
		{name: "VMHostDoesNotImportGateway", from: []string{"vmhost"}, forbidden: []string{"gateway"}},
		{name: "PageImportsNeitherService", from: []string{"web"}, forbidden: services},
		{name: "AgentHasNoServerLibraries", from: []string{"vmhost/cmd/berth-agent"}, forbidden: serverLibraries},
		{name: "SDKHasNoServerLibraries", from: []string{"protocol/client"}, forbidden: serverLibraries},
		{
			name: "CommandsHoldNoTestServers", from: []string{"gateway/cmd", "vmhost/cmd"},
			forbidden: []string{"e2e"},
		},
		{
			name: "BackEndKnowsNoFrontEnd", from: []string{"gateway/internal/backend"},
			forbidden: append([]string{"gateway/internal/frontend", "gateway/internal/tools", "github.com/labstack"},
				frontEnds...),
		},
	}
	for i, frontEnd := range frontEnds {
		others := slices.Concat(frontEnds[:i], frontEnds[i+1:])
		rules = append(rules, rule{
			name: "NoOtherFrontEndIn/" + path.Base(frontEnd), from: []string{frontEnd}, forbidden: others,
		})
	}
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			covered := false
			for pkg, imported := range dependencies {
				if !underAny(pkg, rule.from) || underAny(pkg, rule.except) {
					continue
				}
				covered = true
				i := slices.IndexFunc(imported, func(dep string) bool { return underAny(dep, rule.forbidden) })
				if i >= 0 {
					t.Errorf("%s depends on %s", pkg, imported[i])
				}
			}
			if !covered {
				t.Errorf("there is no package under %v", rule.from)
			}
		})
	}
}

func TestWireTypesNeedOnlyTheStandardLibrary(t *testing.T) {
	t.Parallel()
	got := ListInCheckout(t, "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./protocol")
	if !slices.Equal(got, []string{ModulePath + "protocol"}) {
		t.Errorf("outside the standard library, protocol is built from %v", got)
	}
}

func TestTopLevelLayout(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("../../.git"); err != nil {
		servers.Lacking(t, "a git checkout, to tell the project's files from the user's")
	}
	allowed := strings.Fields("gateway vmhost web protocol configs deploy e2e docs " +
		"go.mod go.sum Makefile docker-compose.yml README.md LICENSE")
	var strays []string
	for _, file := range ListInCheckout(t, "git", "ls-files") {
		if top, _, _ := strings.Cut(file, "/"); !strings.HasPrefix(top, ".") && !slices.Contains(allowed, top) {
			strays = append(strays, top)
		}
	}
	if strays != nil {
		t.Errorf("the top level holds %v, and may hold only dot-files and %v", slices.Compact(strays), allowed)
	}
}

// linuxDependencies returns all that each package is built from, with the module's own path left off.
func linuxDependencies(t *testing.T) map[string][]string {
	dependencies := map[string][]string{}
	for _, line := range ListInCheckout(t, "go", "list", "-deps", "-f",
		`{{if not .DepOnly}}{{.ImportPath}} {{join .Deps " "}}{{end}}`, "./...") {
		paths := strings.Fields(strings.ReplaceAll(line, ModulePath, ""))
		dependencies[paths[0]] = paths[1:]
	}
	return dependencies
}

func underAny(pkg string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(pkg+"/", root+"/") })
}
