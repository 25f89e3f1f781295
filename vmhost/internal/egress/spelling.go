package egress

import (
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// spellings returns the forms in which a host is likely to repeat the credentials.
func spellings(credentials []credential) [][]byte {
	var texts []string
	for _, c := range credentials {
		encoded := base64Spellings(c.Value)
		if c.Username != "" {
			encoded = append(encoded, strings.TrimRight(basic(c.Username, c.Value), "="))
		}
		for _, text := range append(encoded, c.Value) {
			texts = append(texts, escapedSpellings(text)...)
		}
	}
	return distinct(texts)
}

func distinct(texts []string) (values [][]byte) {
	slices.Sort(texts)
	for _, text := range slices.Compact(texts) {
		values = append(values, []byte(text))
	}
	return values
}

// escapedSpellings returns text as it is, and as it is in URLs, JSON and HTML.
func escapedSpellings(text string) []string {
	quoted, _ := json.Marshal(text) // cannot fail
	inJSON := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)
	return append(urlSpellings(text),
		escapeAll(escapeAll(text)), // in a URL that is a parameter of another
		inJSON, strings.ReplaceAll(inJSON, "/", `\/`), string(quoted[1:len(quoted)-1]), html.EscapeString(text))
}

var percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)

// urlSpellings returns text as it is, and as libraries escape it.
func urlSpellings(text string) []string {
	escaped := escapeAll(text)
	return []string{
		escaped, percentEscape.ReplaceAllStringFunc(escaped, strings.ToLower), strings.ReplaceAll(escaped, "%2F", "/"),
		url.QueryEscape(text), url.PathEscape(text), text,
	}
}

// escapeAll escapes text for any part of a URL.
func escapeAll(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// base64Spellings returns the characters that the value alone decides, for each of the three
// positions that it can have in base64. A client chooses what comes before it in Basic.
func base64Spellings(value string) (texts []string) {
	// Fewer characters would turn up in other data by chance.
	const fewest = 8
	for before := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, before), value...))
		first, end := (before*8+5)/6, (before+len(value))*8/6
		if end-first >= fewest {
			texts = append(texts, encoded[first:end])
		}
	}
	return texts
}
