package gateway

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/mcpapi"
	"github.com/berth-sh/berth/protocol"
)

func loadSpec(t *testing.T) *openapi3.T {
	t.Helper()
	spec, err := openapi3.NewLoader().LoadFromFile("../protocol/openapi.yaml")
	if err == nil {
		err = spec.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func compareWithSpec(t *testing.T, what string, inCode, inSpec []string) {
	t.Helper()
	for _, name := range inCode {
		if !slices.Contains(inSpec, name) {
			t.Errorf("%s: the spec lacks %s", what, name)
		}
	}
	for _, name := range inSpec {
		if !slices.Contains(inCode, name) {
			t.Errorf("%s: only the spec has %s", what, name)
		}
	}
}

func TestSpecHasEveryRouteOfBerthsOwnAPI(t *testing.T) {
	var served, described []string
	others := []string{"/", "/assets/*", mcpapi.Path, mcpapi.MetadataPath, mcpapi.MetadataPath + mcpapi.Path}
	ofE2B := frontend.NewRouter(new(backend.Backend), nil, nil, "")
	e2b.Register(ofE2B)
	for _, route := range ofE2B.Routes() {
		others = append(others, route.Path)
	}
	for _, route := range routes(t.Context(), DefaultConfig(), new(backend.Backend)).Routes() {
		if !slices.Contains(others, route.Path) {
			served = append(served, route.Method+" "+regexp.MustCompile(`:(\w+)`).ReplaceAllString(route.Path, "{$1}"))
		}
	}
	for path, item := range loadSpec(t).Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	compareWithSpec(t, "routes", served, described)
}

func TestSpecAgreesWithTheTableOfOperations(t *testing.T) {
	paths := loadSpec(t).Paths
	for _, op := range protocol.Operations {
		item := paths.Value(op.Pattern)
		if item == nil || item.GetOperation(op.Method) == nil {
			t.Errorf("the spec lacks %s %s", op.Method, op.Pattern)
			continue
		}
		described := item.GetOperation(op.Method)
		upload := op.Method == http.MethodPut && !takesOnlyJSON(described)
		answer := described.Responses.Status(200)
		// A cell's events are one of two ways to answer, and end with it.
		events := answer != nil && answer.Value.Content["text/event-stream"] != nil && len(answer.Value.Content) == 1
		for what, agrees := range map[string]bool{
			"its name":                   described.OperationID == op.Name,
			"whether it takes a token":   (described.Security != nil) == (op.Needs == protocol.Needs{}),
			"whether it wakes (x-wakes)": (described.Extensions["x-wakes"] == true) == op.Wakes,
			"whether it is an upload":    upload == (op.Body == protocol.BodyUpload),
			"whether it sends events":    events == (op.Body == protocol.BodyEvents),
			"whether it is a socket":     (described.Responses.Status(101) != nil) == (op.Body == protocol.BodySocket),
		} {
			if !agrees {
				t.Errorf("%s: the spec and the table differ on %s", op.Name, what)
			}
		}
	}
}

func takesOnlyJSON(op *openapi3.Operation) bool {
	content := op.RequestBody.Value.Content
	return len(content) == 1 && content["application/json"] != nil
}

func TestSpecHasTheFieldsOfEveryType(t *testing.T) {
	schemas := loadSpec(t).Components.Schemas
	var types, objects []string
	for _, value := range []any{
		protocol.Problem{}, protocol.Session{}, protocol.Hold{}, protocol.Limits{}, protocol.FilePolicy{},
		protocol.CreateRequest{}, protocol.UpdateRequest{}, protocol.SessionList{}, protocol.TokenRequest{},
		protocol.Token{}, protocol.Size{}, protocol.Watch{}, protocol.ProcessRequest{}, protocol.Process{},
		protocol.Result{}, protocol.ProcessList{}, protocol.OutputEvent{}, protocol.SignalRequest{},
		protocol.SkippedFile{}, protocol.SkippedFiles{}, protocol.SearchMatch{}, protocol.SearchResult{},
		protocol.FileEdit{},
		protocol.FileInfo{}, protocol.FileList{}, protocol.FileChange{}, protocol.Network{}, protocol.Refusal{},
		protocol.Packages{}, protocol.Secret{}, protocol.SecretInfo{}, protocol.Mount{}, protocol.Startup{},
		protocol.Pipe{}, protocol.CodeRequest{}, protocol.Cell{}, protocol.Execution{}, protocol.CellError{},
		protocol.CellEvent{}, protocol.ContextRequest{}, protocol.CodeContext{}, protocol.ContextList{},
		protocol.Step{}, protocol.Usage{}, protocol.PreviewRequest{}, protocol.Preview{}, protocol.ForkRequest{},
		protocol.SnapshotRequest{}, protocol.Snapshot{}, protocol.SnapshotList{}, protocol.RollbackRequest{},
		protocol.VolumeRequest{}, protocol.Volume{}, protocol.VolumeList{}, protocol.AuditEvent{}, protocol.AuditList{},
		protocol.Quotas{}, protocol.Defaults{}, protocol.TenantSettings{}, protocol.Tenant{}, protocol.TenantList{},
		protocol.Recipe{}, protocol.RecipeFile{}, protocol.PackageLists{}, protocol.MachineSize{},
		protocol.StartCommand{},
		protocol.RegistryCredentials{}, protocol.BuildRequest{}, protocol.RebuildRequest{}, protocol.BuildEvent{},
		protocol.Template{}, protocol.InstalledPackage{}, protocol.TemplateList{}, protocol.Host{}, protocol.HostList{},
		protocol.Tag{}, protocol.TagChange{}, protocol.NewBuild{}, protocol.Build{}, protocol.BuildList{},
		protocol.BuildLog{}, protocol.BuildLogEntry{},
		protocol.HostRuntime{}, protocol.ResumeRequest{}, protocol.PortList{},
		protocol.Metrics{}, protocol.Sample{}, protocol.FileDetails{}, protocol.ResolvedLink{},
	} {
		goType := reflect.TypeOf(value)
		name := goType.Name()
		types = append(types, name)
		if schemas[name] == nil {
			continue
		}
		var all, always []string
		for _, field := range reflect.VisibleFields(goType) {
			if key, omitted, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous {
				all = append(all, key)
				if omitted == "" {
					always = append(always, key)
				}
				property := schemas[name].Value.Properties[key]
				if property != nil && !describes(property, field.Type) {
					t.Errorf("the spec of %s.%s is not that of a %s", name, key, field.Type)
				}
			}
		}
		if name == "Packages" {
			always = nil // its mode is always written, but a request may leave it out
		}
		schema := schemas[name].Value
		compareWithSpec(t, "fields of "+name, all, slices.Collect(maps.Keys(schema.Properties)))
		compareWithSpec(t, "required fields of "+name, always, schema.Required)
		if open := schema.AdditionalProperties.Has; open == nil || *open {
			t.Errorf("%s allows unknown fields", name)
		}
	}
	for name, schema := range schemas {
		if len(schema.Value.Properties) > 0 {
			objects = append(objects, name)
		}
	}
	compareWithSpec(t, "types", types, objects)
}

// describes reports whether the schema, or one of its choices, is for the JSON of a Go type.
func describes(ref *openapi3.SchemaRef, goType reflect.Type) bool {
	schema, named := ref.Value, strings.TrimPrefix(ref.Ref, "#/components/schemas/")
	switch kind := goType.Kind(); {
	case kind == reflect.Pointer:
		return describes(ref, goType.Elem())
	case goType == reflect.TypeFor[protocol.Duration]():
		return named == "Duration"
	case goType == reflect.TypeFor[protocol.CellResult]():
		return named == "CellResult"
	case len(schema.OneOf) > 0:
		return slices.ContainsFunc(schema.OneOf, func(choice *openapi3.SchemaRef) bool {
			return describes(choice, goType)
		})
	case kind == reflect.Struct:
		return named == goType.Name()
	case goType == reflect.TypeFor[[]byte]():
		return schema.Format == "byte"
	case kind == reflect.Slice:
		return schema.Items != nil && describes(schema.Items, goType.Elem())
	case kind == reflect.Map:
		return schema.AdditionalProperties.Schema != nil && describes(schema.AdditionalProperties.Schema, goType.Elem())
	case reflect.Zero(goType).CanInt(), reflect.Zero(goType).CanUint():
		return schema.Type.Is("integer")
	default:
		return schema.Type.Is(map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "boolean",
			reflect.Float64: "number"}[kind])
	}
}

func TestSpecHasEveryCodeAndConstant(t *testing.T) {
	schemas := loadSpec(t).Components.Schemas
	for _, c := range []struct{ file, goType, schema, field string }{
		{"problem.go", "Code", "Problem", "code"},
		{"problem.go", "Fault", "Problem", "fault"},
		{"session.go", "State", "Session", "state"},
		{"session.go", "Reason", "Session", "reason"},
		{"process.go", "Status", "Process", "status"},
		{"code.go", "CellStatus", "Cell", "status"},
		{"code.go", "CellEventType", "CellEvent", "type"},
		{"code.go", "Language", "Cell", "language"},
		{"process.go", "Stream", "OutputEvent", "stream"},
		{"file.go", "FileType", "FileInfo", "type"},
		{"settings.go", "OnCrash", "Session", "on_crash"},
		{"settings.go", "OnIncompatible", "Session", "on_incompatible"},
		{"session.go", "ResumeFrom", "ResumeRequest", "from"},
		{"audit.go", "AuditKind", "AuditEvent", "kind"},
		{"host.go", "HostState", "Host", "state"},
	} {
		// A program cannot list a type's constants, so they are read from their source.
		source, err := os.ReadFile("../protocol/" + c.file)
		if err != nil {
			t.Fatal(err)
		}
		var declared, described []string
		for _, match := range regexp.MustCompile(`\s`+c.goType+` += "([\w.]+)"`).FindAllSubmatch(source, -1) {
			declared = append(declared, string(match[1]))
		}
		for _, value := range schemas[c.schema].Value.Properties[c.field].Value.Enum {
			described = append(described, fmt.Sprint(value))
		}
		compareWithSpec(t, c.goType, declared, described)
	}
}
