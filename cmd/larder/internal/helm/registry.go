package helm

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/preflight"
)

var chartLayerTypes = []string{"application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"}

// fromRegistry downloads a chart from an OCI repository.
func (f *Fetcher) fromRegistry(ctx context.Context, chart Remote) ([]byte, error) {
	name := strings.TrimPrefix(chart.url(), "oci://")
	if chart.Digest != "" {
		name += "@" + chart.Digest
	}
	ref, err := oci.ParseReference(name)
	if err != nil {
		return nil, &preflight.Failure{Verdict: preflight.InvalidReference, Detail: err.Error()}
	}
	registry, err := f.connect(ref.Repo.Host, chart.PlainHTTP)
	if err != nil {
		return nil, err
	}
	manifest, err := manifestOf(ctx, registry, ref, chart.Version)
	if err != nil {
		return nil, err
	}
	var image v1.Manifest
	_ = json.Unmarshal(manifest.Body, &image) // If it is something else, it has no layers.
	isChart := func(layer v1.Descriptor) bool { return slices.Contains(chartLayerTypes, layer.MediaType) }
	i := slices.IndexFunc(image.Layers, isChart)
	if i < 0 {
		return nil, &preflight.Failure{Verdict: preflight.Unsupported, Detail: "it is not a Helm chart"}
	}
	digest, err := oci.ParseDigest(string(image.Layers[i].Digest))
	if err != nil {
		return nil, &preflight.Failure{Verdict: preflight.Unsupported, Detail: err.Error()}
	}
	return readArchive(ctx, registry, ref.Repo, digest)
}

func readArchive(ctx context.Context, registry upstream.Direct, repo oci.Repo, digest oci.Digest) ([]byte, error) {
	blob, err := registry.ReadBlob(ctx, repo, digest)
	if err != nil {
		return nil, preflight.Explain(err, theArchive, preflight.BlobMissing)
	}
	defer blob.Close() //nolint:errcheck // Only read.
	archive, err := readAtMost(blob, maxArchiveSize, theArchive)
	if err == nil && digest.Algorithm().FromBytes(archive) != digest {
		return nil, &preflight.Failure{Verdict: preflight.DigestMismatch, Detail: theArchive + " has the wrong bytes"}
	}
	return archive, err
}

// connect uses plain HTTP where the manifests declare it, unless the settings say how that host is reached.
func (f *Fetcher) connect(host string, plainHTTP bool) (upstream.Direct, error) {
	config, key := f.Upstreams, ""
	isThisHost := func(u upstream.Upstream) bool { return oci.CanonicalHost(u.Name) == host }
	if plainHTTP && !slices.ContainsFunc(config.Upstreams, isThisHost) {
		config.Upstreams = append(slices.Clone(config.Upstreams), upstream.Upstream{Name: host, URL: "http://" + host})
		key = host
	}
	set, err := f.registries.get(key, func() (*upstream.Set, error) { return upstream.NewSet(config) })
	return upstream.Direct{Set: set}, err
}

// manifestOf asks for an exact version at once, and lists the tags only for a range or for advice.
func manifestOf(ctx context.Context, registry upstream.Direct, ref oci.Reference, version string) (oci.Manifest, error) {
	// A tag cannot have the plus of a version's build number.
	ref.Tag = strings.ReplaceAll(version, "+", "_")
	_, notExact := semver.StrictNewVersion(strings.TrimPrefix(version, "v"))
	if ref.Digest != "" || notExact == nil {
		manifest, err := registry.Manifest(ctx, ref)
		if oci.KindOf(err) != oci.NotFound || ref.Digest != "" {
			return manifest, explainManifest(err)
		}
	}
	tags, err := registry.Tags(ctx, ref.Repo)
	if err != nil && notExact != nil {
		return oci.Manifest{}, explainManifest(err)
	}
	for i, tag := range tags {
		tags[i] = strings.ReplaceAll(tag, "_", "+")
	}
	chosen, err := choose(strings.ReplaceAll(version, "_", "+"), tags)
	if err != nil {
		return oci.Manifest{}, err
	}
	ref.Tag = strings.ReplaceAll(chosen, "+", "_")
	manifest, err := registry.Manifest(ctx, ref)
	return manifest, explainManifest(err)
}

func explainManifest(err error) error {
	if err == nil {
		return nil
	}
	return preflight.Explain(err, "the chart", preflight.ManifestUnknown)
}
