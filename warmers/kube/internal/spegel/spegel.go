// Package spegel has what Larder knows of Spegel's filters and of its API.
package spegel

import (
	"context"
	"fmt"
	"net/http"
	"regexp"

	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/probe"
)

// Filter is the entry of Spegel's registryFilters that takes in one repository, by tag and by digest.
func Filter(repo oci.Repo) string { return "^" + regexp.QuoteMeta(repo.String()) + "(:|$)" }

// PeerHeader makes a Spegel answer a request from what its own node has, and look for nothing elsewhere.
func PeerHeader(s nodeconfig.Spegel) http.Header {
	header := http.Header{"X-Spegel-Mirrored": {"true"}}
	if s.Authorization != "" {
		header.Set("Authorization", s.Authorization)
	}
	return header
}

// FiltersOut reports whether a Spegel refuses to serve a repository. It asks for a digest that nobody
// has: Spegel's answer to that has a body, unless a filter has stopped the request.
func FiltersOut(ctx context.Context, s nodeconfig.Spegel, repo oci.Repo) (bool, error) {
	unknown := oci.DigestOf([]byte(oci.ProbeHost))
	answer, err := probe.Send(ctx, http.MethodGet, probe.ManifestURL(s.URL(), repo, unknown.String()), PeerHeader(s))
	if err != nil {
		return false, err
	}
	if answer.StatusCode != http.StatusNotFound {
		return false, fmt.Errorf("%s answered %s", s.URL(), answer.Status)
	}
	return answer.ContentLength == 0, nil
}
