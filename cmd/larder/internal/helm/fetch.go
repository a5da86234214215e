package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Masterminds/semver/v3"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/preflight"
)

const (
	fetchTimeout   = 2 * time.Minute
	maxArchiveSize = 32 << 20

	theArchive = "the chart's archive"
)

// Remote is a chart in a repository.
type Remote struct {
	// Repository is an oci://, http:// or https:// URL. Name is empty if that is the URL of the chart itself.
	Repository, Name string
	// Version is a version, a range of them, or empty for the newest.
	Version string
	Digest  string
	// PlainHTTP is set for an OCI repository that is declared to have no TLS.
	PlainHTTP bool
}

// IsFetchable reports whether the repository is of a kind that a [Fetcher] knows.
func (r Remote) IsFetchable() bool {
	scheme, _, _ := strings.Cut(r.Repository, "://")
	return slices.Contains([]string{"oci", "http", "https"}, scheme) && !strings.ContainsAny(r.Repository+r.Version, "${")
}

// url is that of the chart, without any login.
func (r Remote) url() string {
	scheme, rest, _ := strings.Cut(strings.TrimSuffix(r.Repository, "/"), "://")
	rest = rest[strings.LastIndexByte(rest, '@')+1:]
	return strings.TrimSuffix(scheme+"://"+rest+"/"+r.Name, "/")
}

func (r Remote) String() string {
	if r.Digest != "" {
		return r.url() + "@" + r.Digest
	}
	return r.url() + ":" + cmp.Or(r.Version, "*")
}

// FetchError is a chart that could not be fetched, with the verdict that an image would have.
type FetchError struct {
	Chart   Remote
	Failure *preflight.Failure
}

func (e *FetchError) Error() string { return fmt.Sprintf("%s: %s", e.Chart, e.Failure.Detail) }

// Fetcher downloads charts, each once.
type Fetcher struct {
	// Upstreams says how OCI registries are reached.
	Upstreams upstream.Config

	archives   onceEach[Remote, string]
	indexes    onceEach[string, index]
	registries onceEach[string, *upstream.Set]
}

// Fetch returns the path of a chart's archive, which exists until Close.
func (f *Fetcher) Fetch(ctx context.Context, chart Remote) (string, error) {
	return f.archives.get(chart, func() (string, error) {
		ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		download := f.fromIndex
		if strings.HasPrefix(chart.Repository, "oci://") {
			download = f.fromRegistry
		}
		archive, err := download(ctx, chart)
		if failure, ok := errors.AsType[*preflight.Failure](err); ok {
			return "", &FetchError{Chart: chart, Failure: failure}
		}
		if err != nil {
			return "", err
		}
		return save(archive)
	})
}

// Close deletes the archives.
func (f *Fetcher) Close() {
	for _, path := range f.archives.values() {
		_ = os.Remove(path) // It is only a temporary file.
	}
	for _, set := range f.registries.values() {
		set.Close()
	}
}

func save(archive []byte) (string, error) {
	file, err := os.CreateTemp("", "larder-chart-*.tgz")
	if err != nil {
		return "", err
	}
	_, err = file.Write(archive)
	return file.Name(), errors.Join(err, file.Close())
}

func readAtMost(input io.Reader, limit int64, what string) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(input, limit+1))
	if err != nil {
		return nil, preflight.Explain(err, what, preflight.BlobMissing)
	}
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", what, limit>>20)
	}
	return content, nil
}

// choose returns the version that is wanted, or else the highest in its range, as helm does.
func choose(wanted string, versions []string) (string, error) {
	if slices.Contains(versions, wanted) {
		return wanted, nil
	}
	var best *semver.Version
	if allowed, err := semver.NewConstraint(cmp.Or(wanted, "*")); err == nil {
		for _, candidate := range versions {
			version, err := semver.NewVersion(candidate)
			if err == nil && allowed.Check(version) && (best == nil || version.GreaterThan(best)) {
				best = version
			}
		}
	}
	if best != nil {
		return best.Original(), nil
	}
	detail := fmt.Sprintf("the chart has no version %.100q", wanted)
	if near := text.Nearest(wanted, versions, 3, 4); len(near) > 0 {
		detail += "; the nearest are " + strings.Join(near, ", ")
	}
	return "", &preflight.Failure{Verdict: preflight.ManifestUnknown, Detail: detail}
}

// onceEach remembers one result for each key. Its zero value is ready for use.
type onceEach[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]func() (V, error)
}

func (o *onceEach[K, V]) get(key K, compute func() (V, error)) (V, error) {
	o.mu.Lock()
	if o.results == nil {
		o.results = map[K]func() (V, error){}
	}
	if o.results[key] == nil {
		o.results[key] = sync.OnceValues(compute)
	}
	result := o.results[key]
	o.mu.Unlock()
	return result()
}

// values lists the results that are no errors.
func (o *onceEach[K, V]) values() (values []V) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, result := range o.results {
		if value, err := result(); err == nil {
			values = append(values, value)
		}
	}
	return values
}
