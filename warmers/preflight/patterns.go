package preflight

import (
	"context"
	"fmt"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/warmers/imagelist"
)

// patternsAtOnce bounds the lists of tags that are being fetched, each of which may be megabytes.
const patternsAtOnce = 4

// Expansion is what a pattern matches upstream.
type Expansion struct {
	// Tags are the wanted ones, newest first. Matching counts all that fit.
	Tags     []string
	Matching int
	// Listed is set if the upstream has given its tags, even if none fits.
	Listed bool
	// Failure is set unless some tag fits.
	Failure *Failure
}

// Expand asks the upstream which tags a pattern stands for.
func (c *Checker) Expand(ctx context.Context, pattern imagelist.TagPattern) Expansion {
	selector, err := pattern.Compile()
	if err != nil {
		return Expansion{Failure: failuref(InvalidReference, "%v", err)}
	}
	ctx = retry.Patiently(ctx)
	repo := selector.Repo
	all, err := c.tags.get(repo, func() ([]string, error) {
		return ask(ctx, c, repo, func() ([]string, error) { return c.source.Tags(ctx, repo) })
	})
	if err != nil {
		failure := Explain(err, "the list of tags", ManifestUnknown)
		if failure.Verdict == ManifestUnknown {
			failure.Detail = "the repository does not exist, or is private"
		}
		return Expansion{Failure: failure}
	}

	found := Expansion{Listed: true}
	found.Tags, found.Matching = selector.Select(all)
	if found.Matching == 0 {
		found.Failure = failuref(ManifestUnknown, "none of the repository's %d tags matches", len(all))
	}
	return found
}

// Expander is what can expand a pattern, such as a [Checker].
type Expander interface {
	Expand(ctx context.Context, pattern imagelist.TagPattern) Expansion
}

// ExpandAll expands patterns in parallel, and returns their expansions in the same order.
func ExpandAll(ctx context.Context, expander Expander, patterns []imagelist.Pattern) []Expansion {
	expansions := make([]Expansion, len(patterns))
	var group background.Group
	group.SetLimit(patternsAtOnce)
	for i, pattern := range patterns {
		group.Go(func() {
			if !background.Run(func() { expansions[i] = expander.Expand(ctx, pattern.TagPattern) }) {
				expansions[i].Failure = Explain(background.ErrPanic, "expanding it", Unreachable)
			}
		})
	}
	group.Wait()
	return expansions
}

// AddMatches adds to a list the images that its patterns match. It returns a result for each pattern that gave none.
func AddMatches(ctx context.Context, expander Expander, list *imagelist.List) (failed []Result) {
	patterns := list.Patterns()
	for i, found := range ExpandAll(ctx, expander, patterns) {
		pattern := patterns[i]
		if found.Failure != nil {
			declared := imagelist.Image{Reference: pattern.String(), Sources: pattern.Sources}
			failed = append(failed, ResultOf(declared, Image{Failure: found.Failure}))
		}
		if pattern.Newest == 0 && found.Matching > len(found.Tags) {
			message := fmt.Sprintf("%s matches %d tags, and only the newest %d count",
				pattern, found.Matching, len(found.Tags))
			list.Warnings = append(list.Warnings, imagelist.Warning{Message: message})
		}
		sources := pattern.Sources
		if len(sources) == 0 {
			sources = []imagelist.Source{{}}
		}
		for _, tag := range found.Tags {
			for _, at := range sources {
				list.Add(pattern.Repository+":"+tag, at)
			}
		}
	}
	return failed
}
