package render

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/template"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/registry/oci"
)

// composeProject reads a Compose file together with those that it uses.
type composeProject struct {
	reader *reader
	unit   *unit
	// seen ends includes that go round in a circle.
	seen map[finder.Include]bool
}

func (r *reader) readCompose(u *unit, found finder.Findings) {
	p := composeProject{reader: r, unit: u, seen: map[finder.Include]bool{{Path: u.path}: true}}
	variables := p.variablesFor(u.path, os.LookupEnv)
	if path := overrideOf(u.path); path != "" && !r.isExcluded(path) {
		override := p.find(path)
		u.consumed = append(u.consumed, path)
		found.Mentions = slices.DeleteFunc(found.Mentions, func(m finder.Mention) bool {
			isBuilt := slices.Contains(override.Built, m.Object)
			isReplaced := slices.ContainsFunc(override.Mentions, isImageOf(m.Object))
			return (isBuilt || isReplaced) && !m.Inferred
		})
		p.add(path, override, variables)
	}
	p.add(u.path, found, variables)
}

func isImageOf(service string) func(finder.Mention) bool {
	return func(m finder.Mention) bool { return m.Object == service && !m.Inferred }
}

func hasStandardName(path string) bool {
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	return name == "compose" || name == "docker-compose"
}

// overrideOf finds the file that Compose lays over one with a standard name.
func overrideOf(path string) string {
	if !hasStandardName(path) {
		return ""
	}
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	for _, override := range []string{stem + ".override.yaml", stem + ".override.yml"} {
		if _, err := os.Stat(override); err == nil {
			return override
		}
	}
	return ""
}

// variablesFor adds the .env file beside a Compose file to the variables that outrank it.
func (p composeProject) variablesFor(path string, outer template.Mapping) template.Mapping {
	envFile := filepath.Join(filepath.Dir(path), ".env")
	content, err := finder.ReadFromFolder(envFile)
	var own map[string]string
	if err == nil {
		own, err = parseEnvFile(string(content), outer)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// The parser's own words may quote a secret.
		const message = "%s was not read to its end: it must be NAME=VALUE lines, of 256 KiB at most"
		p.unit.warn(message, p.reader.roots.show(envFile))
	}
	return layered(outer, own)
}

func (p composeProject) find(path string) finder.Findings {
	found, err := p.reader.findIn(path, true, nil)
	if err != nil {
		p.unit.warn("%s was left out: %v", p.reader.roots.show(path), err)
	}
	return found
}

func (p composeProject) add(path string, found finder.Findings, variables template.Mapping) {
	f := p.unit.findingsFor(path, false)
	f.warnings = append(f.warnings, found.Warnings...)
	for _, m := range found.Mentions {
		m.Text = interpolate(m.Text, variables)
		f.mentions = append(f.mentions, m)
	}
	for _, include := range found.Includes {
		include.Path = resolve(filepath.Dir(path), include.Path)
		if !p.seen[include] {
			p.seen[include] = true
			p.include(include, variables)
		}
	}
}

func (p composeProject) include(include finder.Include, variables template.Mapping) {
	found := p.find(include.Path)
	// A file with a standard name is a project of its own, even if another one extends its services.
	if include.Service == "" || !hasStandardName(include.Path) {
		p.unit.consumed = append(p.unit.consumed, include.Path)
	}
	if include.Service == "" {
		p.add(include.Path, found, p.variablesFor(include.Path, variables))
		return
	}
	base := finder.ServiceObject(include.Service)
	found.Warnings = nil
	found.Mentions = slices.DeleteFunc(found.Mentions, func(m finder.Mention) bool { return m.Object != base })
	found.Includes = slices.DeleteFunc(found.Includes, func(i finder.Include) bool { return i.Object != base })
	p.add(include.Path, found, variables)
}

// interpolate leaves text as it is written where a variable that it needs is not set.
func interpolate(text string, variables template.Mapping) string {
	allSet := true
	lookUp := func(name string) (string, bool) {
		value, found := variables(name)
		allSet = allSet && value != ""
		return value, found
	}
	expanded, err := template.SubstituteWithOptions(text, lookUp, template.WithoutLogging)
	if err != nil {
		return text
	}
	if _, err := oci.ParseReference(expanded); err != nil && !allSet {
		return text
	}
	return expanded
}

func resolve(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return absolute(path)
}
