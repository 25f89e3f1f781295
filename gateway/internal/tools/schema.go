package tools

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// These spare a server that is made for each request from working schemas out again.
var (
	inputSchemas    sync.Map // by reflect.Type
	resolvedSchemas = mcp.NewSchemaCache()
)

// inputSchema returns the schema that a tool's arguments are checked against.
func inputSchema[In any]() *jsonschema.Schema {
	key := reflect.TypeFor[In]()
	if known, ok := inputSchemas.Load(key); ok {
		return known.(*jsonschema.Schema)
	}
	schema, err := jsonschema.For[In](&jsonschema.ForOptions{
		TypeSchemas: map[reflect.Type]*jsonschema.Schema{reflect.TypeFor[variables](): variablesSchema},
	})
	if err != nil {
		panic(err) // In is not a type that JSON can fill
	}
	known, _ := inputSchemas.LoadOrStore(key, schema)
	return known.(*jsonschema.Schema)
}

// listPortably makes a list of tools show the portable form of each schema.
func listPortably(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		list, ok := result.(*mcp.ListToolsResult)
		if err != nil || !ok {
			return result, err
		}
		for i, tool := range list.Tools {
			shown := *tool
			shown.InputSchema = portable(tool.InputSchema.(*jsonschema.Schema))
			list.Tools[i] = &shown
		}
		return list, nil
	}
}

// portable keeps the part of a schema that every model's API takes. Gemini's is the strictest:
// it refuses a whole request for one list of types, or one keyword such as additionalProperties.
// Of several types the first is kept, other than null.
func portable(schema *jsonschema.Schema) *jsonschema.Schema {
	kept := &jsonschema.Schema{
		Type: schema.Type, Description: schema.Description, Required: schema.Required,
		PropertyOrder: schema.PropertyOrder,
	}
	if i := slices.IndexFunc(schema.Types, func(name string) bool { return name != "null" }); i >= 0 {
		kept.Type = schema.Types[i]
	}
	if schema.Items != nil {
		kept.Items = portable(schema.Items)
	}
	if schema.Properties != nil {
		kept.Properties = map[string]*jsonschema.Schema{}
	}
	for name, property := range schema.Properties {
		kept.Properties[name] = portable(property)
	}
	return kept
}

// variables are given as a list of NAME=value, or as an object. A model is shown
// the list, because Gemini refuses an object whose properties have no fixed names.
type variables map[string]string

var variablesSchema = &jsonschema.Schema{
	Types:                []string{"array", "object"},
	Items:                &jsonschema.Schema{Type: "string"},
	AdditionalProperties: &jsonschema.Schema{Type: "string"},
}

func (v *variables) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*map[string]string)(v))
	}
	var list []string
	if err := json.Unmarshal(data, &list); err != nil {
		return err
	}
	*v = variables{}
	for _, item := range list {
		name, value, ok := strings.Cut(item, "=")
		if !ok {
			return errors.New("each item of env must be NAME=value")
		}
		(*v)[name] = value
	}
	return nil
}
