package protocol

import (
	"slices"
	"strings"
	"testing"
)

func TestParseTemplate(t *testing.T) {
	for text, want := range map[string]int{"data": 0, "data:3": 3} {
		if name, version, err := ParseTemplate(text); name != "data" || version != want || err != nil {
			t.Errorf("%s is %s, %d (%v)", text, name, version, err)
		}
	}
	for _, text := range []string{"", ":1", "data:", "data:0", "data:latest", "data:1:2", "../data"} {
		if _, _, err := ParseTemplate(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestRecipeNamesWhatIsWrong(t *testing.T) {
	for want, recipe := range map[string]Recipe{
		"not both":           {From: "a", Image: "b"},
		"whole number":       {From: "a:b"},
		"101 steps":          {Steps: slices.Repeat([]string{"true"}, MaxRecipeSteps+1)},
		"cannot be empty":    {Steps: []string{" "}},
		"NUL":                {Steps: []string{"a\x00"}},
		"start with '/'":     {Workdir: "app"},
		"needs a command":    {Start: StartCommand{Port: 80}},
		"start.port":         {Start: StartCommand{Command: "serve", Port: 65536}},
		"start.timeout":      {Start: StartCommand{Command: "serve", Timeout: MaxStartTimeout + 1}},
		"not start with '-'": {Packages: PackageLists{Pip: []string{"--index-url=x"}}},
		"at most 500":        {Packages: PackageLists{Apt: slices.Repeat([]string{"jq"}, MaxRecipePackages+1)}},
		"contain '='":        {Env: map[string]string{"A=B": ""}},
	} {
		if err := recipe.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a problem with %q", err, want)
		}
	}
}
