package api

import (
	"cmp"
	"net/http"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/preflight"
)

func (h handler) check(w http.ResponseWriter, r *http.Request) error {
	request, list, err := h.readRequest(w, r)
	if err != nil {
		return err
	}
	options := preflight.Options{Platforms: h.checks.DefaultPlatforms()}
	if len(request.Platforms) > 0 {
		options.Platforms, err = oci.ParsePlatforms(request.Platforms)
		if err != nil {
			return err
		}
	}
	logins, err := h.upstreams.Logins(request.Credentials)
	if err != nil {
		return err
	}
	checker := h.checks.NewChecker(options, logins.Keyring())
	emptyPatterns := preflight.AddMatches(r.Context(), checker, list)
	for i := range emptyPatterns {
		emptyPatterns[i].Held = new(false)
	}
	images, warnings := preflight.Pulled(list)
	results := make([]preflight.Result, len(images))
	preflight.EachByHost(images, func(i int, ref oci.Reference) {
		found, used := checker.Check(r.Context(), images[i], ref)
		results[i] = preflight.ResultOf(images[i], found)
		move := h.tags.LastMove(storage.TagName{Repo: ref.Repo, Tag: ref.Tag, Private: used != nil})
		if move != nil && move.Held && ref.Digest == "" {
			results[i].Warnings = append(results[i].Warnings, move.String())
		}
		// If the upstream has answered, what counts is the image that it has now.
		ref.Digest = cmp.Or(found.Digest, ref.Digest)
		results[i].Held = new(images[i].Invalid == "" && h.checks.Holds(r.Context(), ref, options, logins.Keyring()))
	})
	return reply(w, http.StatusOK, preflight.Report{Images: append(results, emptyPatterns...), Warnings: warnings})
}
