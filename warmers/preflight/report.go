package preflight

import (
	"context"
	"slices"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

// Report is the outcome of checking a list.
type Report struct {
	Images   []Result            `json:"images"`
	Warnings []imagelist.Warning `json:"warnings,omitempty"`
}

// Result is the outcome for one image.
type Result struct {
	Reference string     `json:"reference"`
	Verdict   Verdict    `json:"verdict,omitempty"`
	Digest    oci.Digest `json:"digest,omitempty"`
	Detail    string     `json:"detail,omitempty"`
	Warnings  []string   `json:"warnings,omitempty"`
	// Held is set by a server, and says whether it has all of the image.
	Held    *bool              `json:"held,omitempty"`
	Sources []imagelist.Source `json:"sources,omitempty"`
}

// ResultOf returns the Result for what a walk found.
func ResultOf(declared imagelist.Image, found Image) Result {
	r := Result{
		Reference: declared.Reference,
		Verdict:   OK,
		Digest:    found.Digest,
		Warnings:  found.Warnings,
		Sources:   declared.Sources,
	}
	if found.Failure != nil {
		r.Verdict, r.Detail = found.Failure.Verdict, found.Failure.Detail
	}
	return r
}

// CheckDeclared is Check for an image that may be malformed. ref is what [EachByHost] gives.
func (c *Checker) CheckDeclared(ctx context.Context, declared imagelist.Image, ref oci.Reference) Image {
	if declared.Invalid != "" {
		return Image{Failure: &Failure{Verdict: InvalidReference, Detail: declared.Invalid}}
	}
	return c.Check(ctx, ref)
}

// CheckAll checks images in parallel, and returns their results in the same
// order. done is called as each one ends.
func (c *Checker) CheckAll(ctx context.Context, images []imagelist.Image, done func()) []Result {
	results := make([]Result, len(images))
	EachByHost(images, func(i int, ref oci.Reference) {
		defer done()
		results[i] = ResultOf(images[i], c.CheckDeclared(ctx, images[i], ref))
	})
	return results
}

// EachByHost visits images in parallel, a bounded number of each host's at a
// time. A malformed one is visited with an empty reference.
func EachByHost(images []imagelist.Image, visit func(i int, ref oci.Reference)) {
	refs := make([]oci.Reference, len(images))
	byHost := map[string][]int{}
	for i, image := range images {
		refs[i], _ = oci.ParseReference(image.Reference)
		byHost[refs[i].Repo.Host] = append(byHost[refs[i].Repo.Host], i)
	}
	var hosts background.Group
	hosts.SetLimit(maxHosts)
	for _, indexes := range byHost {
		hosts.Go(func() {
			var group background.Group
			group.SetLimit(imagesPerHost)
			for _, i := range indexes {
				group.Go(func() { visit(i, refs[i]) })
			}
			group.Wait()
		})
	}
	hosts.Wait()
}

// Pulled returns the images of a list that something would pull, and the list's
// warnings with a note on each of the others.
func Pulled(list *imagelist.List) ([]imagelist.Image, []imagelist.Warning) {
	warnings := slices.Clone(list.Warnings)
	isPulled := func(s imagelist.Source) bool { return !s.NeverPulled }
	images := slices.DeleteFunc(list.Images(), func(image imagelist.Image) bool {
		if image.Invalid != "" || len(image.Sources) == 0 || slices.ContainsFunc(image.Sources, isPulled) {
			return false
		}
		warnings = append(warnings, imagelist.Warning{
			Place:   image.Sources[0].Place,
			Message: image.Reference + " was skipped: its imagePullPolicy is Never",
		})
		return true
	})
	return images, warnings
}
