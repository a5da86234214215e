// Package finder finds the image references in the text of one file. It reads no other
// file and runs no program, so the server can use it on what clients send.
package finder

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// MaxMentions is the limit on the mentions and warnings of one input.
const MaxMentions = 400_000

// maxMentionBytes bounds all mentions together, since one long name may be joined to many tags.
const maxMentionBytes = 2 * MaxSize

var (
	errTooManyMentions = fmt.Errorf("it names images more often than the limit of %d times", MaxMentions)
	errMentionsTooLong = fmt.Errorf("the names of its images come to more than the limit of %d MiB", maxMentionBytes>>20)
)

// Origin says where in a file an image is named, and how.
type Origin struct {
	Line int
	// Object is what the mention belongs to, such as Deployment/web.
	Object string
	// Inferred is set where the text only looks like an image, as in a variable or an argument.
	Inferred bool
	// NeverPulled is set for a built-in workload's container with imagePullPolicy: Never.
	NeverPulled bool
}

// Mention is text that is meant as a reference. It may be malformed, or have a variable in it.
type Mention struct {
	Origin
	Text string
	// IsPattern is set if Text is a pattern of tags, spelled as in a plain list.
	IsPattern bool
	// Invalid is set for text that a list would forgive, but that is wrong where it stands.
	Invalid string
	// VersionLine is the line of the tag or digest, if that has a field of its own.
	VersionLine int
}

// Warning is something in a file that may hide an image. Line is 0 if it is about the whole file.
type Warning struct {
	Line    int
	Object  string
	Message string
}

// Findings are what one file says.
type Findings struct {
	Format   Format
	Mentions []Mention
	Warnings []Warning
	// Includes and Built are for Compose. Built has the Object of each service that is built locally.
	Includes []Include
	Built    []string
}

// Format is what a file turned out to be.
type Format int

// The formats that callers tell apart.
const (
	// Other is a list, a table, a Dockerfile or the file of another tool.
	Other Format = iota
	// Manifests are Kubernetes objects, or YAML of no known kind such as Helm values.
	Manifests
	Compose
)

// Object is a Kubernetes object, or a part of a very large one.
type Object struct {
	// Origin has the Object that its mentions have.
	Origin
	Group, Kind, Namespace, Name string
	Node                         *yaml.Node
}

// Options describe a file, and what is wanted of it.
type Options struct {
	// Name is the file's, if it has one.
	Name string
	// InFolder is set for a file that nobody asked for by name, and that may be anything.
	InFolder bool
	// DeclaredOnly leaves inferred images out.
	DeclaredOnly bool
	// BuildImages also reads a Dockerfile or a CI pipeline that is InFolder.
	BuildImages bool
	// DefaultTag completes Helm values that give an image no tag.
	DefaultTag string
	// VisitObject, if set, is called for each object that does not stand inside a string.
	VisitObject func(Object)
}

// Find reads one file's text.
func Find(content []byte, options Options) (Findings, error) {
	f := finder{options: options}
	read := f.read
	if options.InFolder {
		read = f.readFromFolder
	}
	if err := read(content); err != nil {
		return Findings{}, err
	}
	return f.found, nil
}

// finder walks the documents of one file.
type finder struct {
	options Options
	found   Findings
	aliased int // nodes reached through aliases
	// mentionBytes is the length of all mentions.
	mentionBytes int
	err          error
}

func (f *finder) setFormat(format Format, s scope) {
	if !s.embedded {
		f.found.Format = format
	}
}

func (f *finder) add(text string, at Origin) {
	f.record(Mention{Origin: at, Text: text})
}

func (f *finder) record(m Mention) {
	if f.options.DeclaredOnly && m.Inferred || !f.hasRoom() {
		return
	}
	f.mentionBytes += len(m.Text)
	if f.mentionBytes > maxMentionBytes {
		f.err = errMentionsTooLong
	}
	m.Text = unmask(m.Text)
	f.found.Mentions = append(f.found.Mentions, m)
}

func (f *finder) warn(at Origin, format string, args ...any) {
	if f.hasRoom() {
		message := unmask(fmt.Sprintf(format, args...))
		f.found.Warnings = append(f.found.Warnings, Warning{Line: at.Line, Object: at.Object, Message: message})
	}
}

func (f *finder) hasRoom() bool {
	if f.err == nil && len(f.found.Mentions)+len(f.found.Warnings) >= MaxMentions {
		f.err = errTooManyMentions
	}
	return f.err == nil
}

// Tidy removes what people put around a reference.
func Tidy(text string) string {
	text = strings.TrimSpace(strings.Trim(strings.TrimSpace(text), "\"'`“”‘’"))
	if scheme, rest, ok := strings.Cut(text, "://"); ok && strings.EqualFold(scheme, "docker") {
		return rest
	}
	return text
}

// Unexpanded reports whether text still has a variable, a template or a placeholder in it.
func Unexpanded(text string) bool {
	return slices.ContainsFunc([]string{"$", "{{", "{%", "<<", "###"}, func(mark string) bool {
		return strings.Contains(text, mark)
	})
}
