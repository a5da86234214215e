// Package imagelist finds the image references that files declare: plain lists,
// Kubernetes objects, Helm values and the formats of other tools.
package imagelist

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/registry/oci"
)

// Place is a line of an input. Both fields are empty for a command's argument.
type Place struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p Place) String() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.File == "":
		return fmt.Sprint("line ", p.Line)
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Source is one mention of an image.
type Source struct {
	Place
	// Object is what the mention belongs to, such as Deployment/web.
	Object string `json:"object,omitempty"`
	// Inferred is set where the text only looks like an image, as in a variable or an argument.
	Inferred bool `json:"inferred,omitempty"`
	// NeverPulled is set for a built-in workload's container with imagePullPolicy: Never.
	NeverPulled bool `json:"neverPulled,omitempty"`
}

// Image is a reference and every mention of it.
type Image struct {
	// Reference is spelled as the runtime would, or, if it is malformed, as written.
	Reference string `json:"reference"`
	// Invalid says what is wrong with a malformed reference.
	Invalid string   `json:"invalid,omitempty"`
	Sources []Source `json:"sources,omitempty"`
}

// Warning is something in the input that may hide an image.
type Warning struct {
	Place
	Message string `json:"message"`
}

func (w Warning) String() string {
	if w.Place == (Place{}) {
		return w.Message
	}
	return w.Place.String() + ": " + w.Message
}

// List gathers images from any number of inputs. Its zero value is ready for use.
type List struct {
	// DeclaredOnly leaves inferred images out.
	DeclaredOnly bool
	// Ignore, if set, leaves out the references that it accepts, as written or as spelled out.
	Ignore func(reference string) bool

	Warnings []Warning
	Ignored  int // mentions that Ignore left out

	images   map[string]*Image
	patterns map[string]*Pattern
}

// Len is the number of distinct images.
func (l *List) Len() int { return len(l.images) }

// Images returns each image once, in order.
func (l *List) Images() []Image {
	images := make([]Image, 0, len(l.images))
	for _, reference := range slices.Sorted(maps.Keys(l.images)) {
		image := l.images[reference]
		image.Sources = distinct(image.Sources)
		images = append(images, *image)
	}
	return images
}

// distinct sorts sources, and keeps the first of those that are the same mention.
func distinct(sources []Source) []Source {
	sources = slices.Clone(sources)
	slices.SortStableFunc(sources, compareSources)
	return slices.CompactFunc(sources, func(a, b Source) bool {
		return compareSources(a, b) == 0 && a.NeverPulled == b.NeverPulled
	})
}

func compareSources(a, b Source) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Object, b.Object))
}

// Add adds text that is meant as one reference. A malformed one is kept, with its fault.
func (l *List) Add(text string, at Source) {
	if l.DeclaredOnly && at.Inferred {
		return
	}
	text = finder.Tidy(text)
	image := Image{Reference: fmt.Sprintf("%.300s", text)}
	if ref, err := oci.ParseReference(text); err == nil {
		image.Reference = ref.String()
	} else {
		image.Invalid = err.Error()
	}
	switch {
	case l.Ignore != nil && (l.Ignore(text) || l.Ignore(image.Reference)):
		l.Ignored++
	case finder.Unexpanded(text):
		l.warn(at.Place, fmt.Sprintf("%.200q has an unexpanded variable or placeholder, and was left out", text))
	case image.Invalid == "" || !at.Inferred:
		l.record(image, at)
	}
}

// AddMalformed adds text that cannot be used as a reference where it stands, and the reason.
func (l *List) AddMalformed(text, reason string, at Source) {
	l.record(Image{Reference: text, Invalid: reason}, at)
}

func (l *List) record(image Image, at Source) {
	if l.images == nil {
		l.images = map[string]*Image{}
	}
	if l.images[image.Reference] == nil {
		l.images[image.Reference] = &image
	}
	if at != (Source{}) {
		l.images[image.Reference].Sources = append(l.images[image.Reference].Sources, at)
	}
}

func (l *List) warn(at Place, message string) {
	w := Warning{Place: at, Message: message}
	if len(l.Warnings) == 0 || l.Warnings[len(l.Warnings)-1] != w {
		l.Warnings = append(l.Warnings, w)
	}
}
