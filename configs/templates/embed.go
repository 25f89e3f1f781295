// Package templates holds the recipes that `berth template build` knows by name.
package templates

import "embed"

// Recipes has a file NAME.yaml for each.
//
//go:embed *.yaml
var Recipes embed.FS
