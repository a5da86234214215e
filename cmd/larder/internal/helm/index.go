package helm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/warmers/preflight"
)

const maxIndexSize = 64 << 20

// index lists the versions of each chart in an HTTP repository.
type index map[string][]indexEntry

type indexEntry struct {
	Version string   `yaml:"version"`
	URLs    []string `yaml:"urls"`
}

// fromIndex downloads a chart from an HTTP repository.
func (f *Fetcher) fromIndex(ctx context.Context, chart Remote) ([]byte, error) {
	base, err := url.Parse(strings.TrimSuffix(chart.Repository, "/") + "/")
	if err != nil {
		return nil, &preflight.Failure{Verdict: preflight.InvalidReference, Detail: "its repository is not a URL"}
	}
	charts, err := f.indexes.get(base.String(), func() (index, error) { return readIndex(ctx, base.JoinPath("index.yaml")) })
	if err != nil {
		return nil, err
	}
	entry, err := charts.find(chart)
	if err != nil {
		return nil, err
	}
	if name, inRegistry := strings.CutPrefix(entry.URLs[0], "oci://"); inRegistry {
		name = strings.TrimSuffix(name, ":"+entry.Version)
		return f.fromRegistry(ctx, Remote{Repository: "oci://" + name, Version: entry.Version})
	}
	archive, err := base.Parse(entry.URLs[0])
	if err != nil {
		return nil, &preflight.Failure{Verdict: preflight.BlobMissing, Detail: "the index gives no URL for " + theArchive}
	}
	return get(ctx, archive, maxArchiveSize, theArchive, preflight.BlobMissing)
}

func (charts index) find(chart Remote) (indexEntry, error) {
	entries := slices.DeleteFunc(slices.Clone(charts[chart.Name]), func(e indexEntry) bool { return len(e.URLs) == 0 })
	if len(entries) == 0 {
		detail := fmt.Sprintf("the repository has no chart %.100q", chart.Name)
		return indexEntry{}, &preflight.Failure{Verdict: preflight.ManifestUnknown, Detail: detail}
	}
	var versions []string
	for _, entry := range entries {
		versions = append(versions, entry.Version)
	}
	chosen, err := choose(chart.Version, versions)
	if err != nil {
		return indexEntry{}, err
	}
	return entries[slices.Index(versions, chosen)], nil
}

func readIndex(ctx context.Context, at *url.URL) (index, error) {
	const what = "the repository's index.yaml"
	content, err := get(ctx, at, maxIndexSize, what, preflight.ManifestUnknown)
	if err != nil {
		return nil, err
	}
	charts := index{}
	err = yamldoc.Each(content, func(root *yaml.Node) error {
		var part struct {
			Entries index `yaml:"entries"`
		}
		err := root.Load(&part)
		for name, entries := range part.Entries {
			charts[name] = append(charts[name], entries...)
		}
		return err
	})
	if err != nil {
		// A proxy's or a firewall's page says nothing about the chart.
		return nil, &preflight.Failure{Verdict: preflight.Unreachable, Detail: what + " is not an index of charts"}
	}
	return charts, nil
}

var errNeedsLogin = errors.New("its repository wants a login, and Larder has none for HTTP repositories")

// get downloads something. absent is the verdict if the server does not have it.
func get(ctx context.Context, at *url.URL, limit int64, what string, absent preflight.Verdict) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, at.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		detail := fmt.Sprintf("%s: %v", what, errors.Unwrap(err))
		return nil, &preflight.Failure{Verdict: preflight.Unreachable, Detail: detail}
	}
	defer response.Body.Close() //nolint:errcheck // Only read.
	if response.StatusCode == http.StatusOK {
		return readAtMost(response.Body, limit, what)
	}
	failure := &preflight.Failure{Verdict: preflight.Unreachable, Detail: what + ": the server answered " + response.Status}
	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, errNeedsLogin
	case http.StatusNotFound:
		failure.Verdict = absent
	case http.StatusTooManyRequests:
		failure.Verdict = preflight.RateLimited
	}
	return nil, failure
}
