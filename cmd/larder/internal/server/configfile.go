package server

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/signatures"
	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

// ConfigFlag names the configuration file.
const ConfigFlag = "config"

const commandLineOnly = "larder_command_line_only"

// MarkCommandLineOnly is for a flag that says what a command acts on, as an argument does.
// A variable or a key that was left lying about must not change that.
func MarkCommandLineOnly(flags *pflag.FlagSet, name string) {
	_ = flags.SetAnnotation(name, commandLineOnly, []string{"true"}) // The flag exists.
}

// IsSetting reports whether a flag is also a variable and a key in the file.
func IsSetting(flag *pflag.Flag) bool { return flag.Annotations[commandLineOnly] == nil }

// Resolve gives each flag that the command line left out its value from the
// environment, or else from the configuration file, whose sections it returns.
// One file serves all commands, so it may hold any of allKeys.
func Resolve(flags *pflag.FlagSet, allKeys []string) (Sections, error) {
	var err error
	flags.VisitAll(func(f *pflag.Flag) {
		variable := variableOf(f.Name)
		value := strings.TrimSpace(os.Getenv(variable))
		applies := value != "" && !f.Changed && slices.Contains(allKeys, f.Name)
		if err != nil || !applies {
			return
		}
		if setErr := flags.Set(f.Name, value); setErr != nil {
			err = fmt.Errorf("%s: %w", variable, setErr)
		}
	})
	path, _ := flags.GetString(ConfigFlag)
	if err != nil || path == "" {
		return Sections{}, err
	}
	file := configFile{path: path, flags: flags, allKeys: allKeys}
	err = file.apply()
	return file.sections, err
}

type configFile struct {
	path     string
	flags    *pflag.FlagSet
	allKeys  []string
	sections Sections
}

// Sections are the settings that only the file can give.
type Sections struct {
	upstreams   []upstream.Upstream
	credentials []upstream.NamedCredential
	tagDelays   []moves.Rule
	signatures  []signatureEntry
	scopes      []policyScope
}

// SectionNames are their keys.
var SectionNames = []string{"upstreams", "credentials", "tag-delay", "signatures"}

func (c *configFile) errorAt(node *yaml.Node, err error) error {
	return fmt.Errorf("%s line %d: %w", c.path, node.Line, err)
}

func (c *configFile) apply() error {
	content, err := text.ReadFile(c.path)
	if err != nil {
		return fmt.Errorf("reading the configuration: %w", err)
	}
	documents, err := yamldoc.All(content)
	if err != nil {
		if strings.Contains(err.Error(), "anchor") {
			err = fmt.Errorf("%w; a name that starts with * needs quotes", err)
		}
		return fmt.Errorf("%s: %w", c.path, err)
	}
	for _, document := range documents {
		if err := c.eachKey(document, slices.Concat(c.allKeys, SectionNames), c.set); err != nil {
			return err
		}
	}
	return nil
}

// locator returns a function that gives an error the line of an entry, or of the field that it is about.
func (c *configFile) locator(entry *yaml.Node) func(error) error {
	return func(err error) error { return c.errorAt(yamldoc.Blame(entry, err), err) }
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// eachKey visits a mapping whose keys must all be known, and appear once.
func (c *configFile) eachKey(mapping *yaml.Node, known []string, visit func(key string, value *yaml.Node) error) error {
	if mapping.Kind != yaml.MappingNode && !isNull(mapping) {
		return c.errorAt(mapping, errors.New("expected \"key: value\" lines"))
	}
	var seen []string
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		if !slices.Contains(known, key.Value) || key.Value == ConfigFlag {
			return c.errorAt(key, fmt.Errorf("unknown key %q%s", key.Value, suggest(key.Value, known)))
		}
		if slices.Contains(seen, key.Value) {
			return c.errorAt(key, fmt.Errorf("%s is given twice", key.Value))
		}
		seen = append(seen, key.Value)
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		if isNull(value) && key.Value == "allow" { // Its last entry may have been commented out.
			return c.errorAt(key, errors.New(`an empty allow would allow everything; leave it out, or write deny: ["*"]`))
		}
		if isNull(value) {
			continue
		}
		if err := visit(key.Value, value); err != nil {
			return err
		}
	}
	return nil
}

func suggest(key string, known []string) string {
	if near := text.Nearest(strings.ToLower(key), known, 1, len(key)*2/3); len(near) > 0 && near[0] != key {
		return fmt.Sprintf("; did you mean %q?", near[0])
	}
	return ""
}

// entries reads a list, or one value as a list of one.
func entries(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func (c *configFile) set(key string, value *yaml.Node) error {
	switch key {
	case "upstreams":
		nameOf := func(u upstream.Upstream) string { return oci.CanonicalHost(u.Name) }
		return addEntries(c, key, value, &c.sections.upstreams, nameOf)
	case "credentials":
		nameOf := func(n upstream.NamedCredential) string { return n.Name }
		return addEntries(c, key, value, &c.sections.credentials, nameOf)
	case "tag-delay":
		return eachEntry(c, key, value, func(rule moves.Rule, node *yaml.Node) error {
			c.sections.scopes = append(c.sections.scopes, policyScope{rule.Repositories, c.locator(node)})
			c.sections.tagDelays = append(c.sections.tagDelays, rule)
			return nil
		})
	case "signatures":
		return eachEntry(c, key, value, func(rule signatures.Rule, node *yaml.Node) error {
			c.sections.scopes = append(c.sections.scopes, policyScope{rule.Repositories, c.locator(node)})
			c.sections.signatures = append(c.sections.signatures, signatureEntry{rule: rule, locate: c.locator(node)})
			return nil
		})
	}
	flag := c.flags.Lookup(key)
	if flag == nil || flag.Changed {
		return nil
	}
	values := []*yaml.Node{value}
	if _, repeatable := flag.Value.(pflag.SliceValue); repeatable {
		values = entries(value)
	}
	for _, v := range values {
		if v.Kind != yaml.ScalarNode {
			return c.errorAt(v, fmt.Errorf("%s takes a plain value, as its flag does", key))
		}
		if err := flag.Value.Set(v.Value); err != nil {
			return c.errorAt(v, fmt.Errorf("%s: %q: %w", key, v.Value, err))
		}
	}
	return nil
}

type validator interface{ Validate() error }

func isScalar(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode }

// eachEntry visits the entries of a section, each once it has been found valid.
func eachEntry[T validator](c *configFile, section string, list *yaml.Node, visit func(T, *yaml.Node) error) error {
	if list.Kind != yaml.SequenceNode || slices.ContainsFunc(list.Content, isScalar) {
		firstKey := reflect.TypeFor[T]().Field(0).Tag.Get("yaml")
		err := fmt.Errorf(`%s is a list whose entries start with "- %s:"`, section, firstKey)
		if section == "upstreams" {
			err = fmt.Errorf(`%w; bare names of upstreams go under "upstream"`, err)
		}
		return c.errorAt(list, err)
	}
	for _, node := range list.Content {
		var entry T
		if err := c.loadFields(node, reflect.ValueOf(&entry).Elem()); err != nil {
			return err
		}
		if err := entry.Validate(); err != nil {
			return c.errorAt(yamldoc.Blame(node, err), err)
		}
		if err := visit(entry, node); err != nil {
			return err
		}
	}
	return nil
}

// addEntries reads a section whose entries have names, which must differ.
func addEntries[T validator](c *configFile, section string, list *yaml.Node, to *[]T, nameOf func(T) string) error {
	return eachEntry(c, section, list, func(entry T, node *yaml.Node) error {
		if slices.ContainsFunc(*to, func(other T) bool { return nameOf(other) == nameOf(entry) }) {
			return c.errorAt(node, fmt.Errorf("%q is given twice", nameOf(entry)))
		}
		*to = append(*to, entry)
		return nil
	})
}

// valueNames says in plain words what a field of each type takes.
var valueNames = map[reflect.Type]string{
	reflect.TypeFor[string]():   "one value",
	reflect.TypeFor[[]string](): "a list",
	reflect.TypeFor[int]():      "a whole number",
	reflect.TypeFor[*bool]():    "true or false",
}

// loadFields fills a struct from a mapping, whose keys are the fields' yaml tags.
func (c *configFile) loadFields(mapping *yaml.Node, into reflect.Value) error {
	var known []string
	for field := range into.Type().Fields() {
		known = append(known, field.Tag.Get("yaml"))
	}
	return c.eachKey(mapping, known, func(key string, value *yaml.Node) error {
		field := into.Field(slices.Index(known, key))
		if urls, ok := reflect.TypeAssert[*[]upstream.EndpointConfig](field.Addr()); ok {
			return c.loadURLs(value, urls)
		}
		if err := value.Load(field.Addr().Interface()); err != nil {
			return c.errorAt(value, fmt.Errorf("%s takes %s", key, valueNames[field.Type()]))
		}
		return nil
	})
}

// loadURLs reads a list whose entries are each a URL, or a mapping with a URL and its own settings.
func (c *configFile) loadURLs(list *yaml.Node, into *[]upstream.EndpointConfig) error {
	if len(entries(list)) == 0 {
		return c.errorAt(list, errors.New("urls is empty"))
	}
	for _, entry := range entries(list) {
		if entry.Kind == yaml.AliasNode {
			entry = entry.Alias
		}
		var endpoint upstream.EndpointConfig
		if entry.Kind == yaml.ScalarNode {
			endpoint.URL = entry.Value
		} else if err := c.loadFields(entry, reflect.ValueOf(&endpoint).Elem()); err != nil {
			return err
		}
		*into = append(*into, endpoint)
	}
	return nil
}

// Misspelt lists the variables that look like a setting's but are none. Others
// are left alone: Kubernetes sets LARDER_PORT and more for a Service of that name.
func Misspelt(allKeys []string) (warnings []string) {
	var known []string
	for _, key := range allKeys {
		known = append(known, variableOf(key))
	}
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if near := text.Nearest(name, known, 1, 2); len(near) > 0 && near[0] != name {
			warnings = append(warnings, fmt.Sprintf("%s is not a setting; did you mean %s?", name, near[0]))
		}
	}
	return warnings
}

func variableOf(key string) string {
	return "LARDER_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}
