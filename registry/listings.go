package registry

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

var errBadPageSize = oci.Errorf(oci.Invalid, "n must be a whole number, 0 or more")

// serveTags pages the whole list itself, so paging is the same for every upstream.
func serveTags(p *pull, repo mirror.Repo) (err error) {
	query := p.request.URL.Query()
	limit := -1
	if query.Has("n") {
		limit, err = strconv.Atoi(query.Get("n"))
		if err != nil || limit < 0 {
			return errBadPageSize
		}
	}

	var tags []string
	tags, p.outcome, err = repo.Tags(p.ctx)
	if err != nil {
		return err
	}

	start, exact := slices.BinarySearch(tags, query.Get("last"))
	if exact {
		start++
	}
	tags = tags[start:]
	if limit >= 0 && limit < len(tags) {
		tags = tags[:limit]
		if limit > 0 {
			query.Set("last", tags[limit-1])
			next := url.URL{Path: p.request.URL.Path, RawQuery: query.Encode()}
			p.Header().Set("Link", "<"+next.String()+`>; rel="next"`)
		}
	}

	name := strings.TrimSuffix(strings.TrimPrefix(p.request.URL.Path, "/v2/"), "/tags/list")
	writeJSON(p, http.StatusOK, struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}{name, tags})
	return nil
}

func serveReferrers(p *pull, repo mirror.Repo) (err error) {
	var index oci.Manifest
	index, p.outcome, err = repo.Referrers(p.ctx, p.route.ref.Digest)
	if err != nil {
		return err
	}
	// A media type has no spaces, so one here is a "+" that the client did not escape.
	if wanted := strings.ReplaceAll(p.request.URL.Query().Get("artifactType"), " ", "+"); wanted != "" {
		index, err = onlyOfType(index, wanted)
		if err != nil {
			return err
		}
		p.Header().Set("Oci-Filters-Applied", "artifactType")
	}
	return sendManifest(p, index)
}

func onlyOfType(index oci.Manifest, artifactType string) (oci.Manifest, error) {
	entries, err := oci.IndexEntries(index.Body)
	if err != nil {
		return index, err
	}
	return oci.NewIndex(slices.DeleteFunc(entries, func(entry json.RawMessage) bool {
		var d oci.Descriptor
		return json.Unmarshal(entry, &d) != nil || d.ArtifactType != artifactType
	}))
}
