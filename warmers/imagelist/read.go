package imagelist

import (
	"cmp"
	"fmt"
	"io"

	"github.com/larder/larder/internal/finder"
)

// MaxSize is the limit on one input, in bytes.
const MaxSize = finder.MaxSize

// ErrTooLarge is the error for an input of more than [MaxSize].
var ErrTooLarge = finder.ErrTooLarge

// Read adds the images of one input, whose format it tells from the content.
func (l *List) Read(name string, input io.Reader) error {
	content, err := finder.ReadText(input)
	if err == nil {
		err = l.find(content, finder.Options{Name: name})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(name, "the input"), err)
	}
	return nil
}

func (l *List) find(content []byte, options finder.Options) error {
	options.DeclaredOnly = l.DeclaredOnly
	found, err := finder.Find(content, options)
	for _, w := range found.Warnings {
		l.warn(Place{File: options.Name, Line: w.Line}, w.Message)
	}
	for _, m := range found.Mentions {
		place := Place{File: options.Name, Line: m.Line}
		at := Source{Place: place, Object: m.Object, Inferred: m.Inferred, NeverPulled: m.NeverPulled}
		l.AddMention(m, at)
	}
	return err
}

// AddMention adds what the finder has found: a reference or a pattern.
func (l *List) AddMention(m finder.Mention, at Source) {
	switch {
	case m.Invalid != "":
		l.AddMalformed(m.Text, m.Invalid, at)
	case m.IsPattern:
		l.AddPatternLine(m.Text, at)
	default:
		l.Add(m.Text, at)
	}
}
