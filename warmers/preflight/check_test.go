package preflight

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/imagelist"
)

type (
	fault = registrytest.Fault
	match = registrytest.Match
)

// scene is an upstream whose app:v1 is an index of two valid images.
type scene struct {
	*registrytest.Upstream
	amd, arm registrytest.Image
	index    oci.Manifest
}

func check(t testing.TB, source Source, platforms string, deep bool, references ...string) []Result {
	var list imagelist.List
	for _, reference := range references {
		list.Add(reference, imagelist.Source{})
	}
	wanted, err := oci.ParsePlatforms(strings.Split(platforms, ","))
	require.NoError(t, err)
	return NewChecker(source, Options{Platforms: wanted, Deep: deep}).CheckAll(t.Context(), list.Images(), func() {})
}

func (s scene) edit(m oci.Manifest, old, replacement string) {
	body := bytes.Replace(m.Body, []byte(old), []byte(replacement), 1)
	s.PutManifest("app", "v1", oci.Manifest{MediaType: m.MediaType, Body: body})
}

func (s scene) delete(d oci.Digest) { s.Delete("app", string(d)) }

func (s scene) failOn(d oci.Digest, f fault) {
	f.Path = string(d)
	s.Inject(f)
}

var verdictCases = map[string]struct {
	arrange              func(scene)
	reference, platforms string
	deep                 bool
	want                 Verdict
	says                 string
}{
	"valid": {want: OK},
	"missing tag": {
		reference: "app:v2",
		want:      ManifestUnknown,
		says:      `tag "v2" is not in the repository; the nearest tags are v1`,
	},
	"missing repository": {
		reference: "nothing:v1",
		want:      ManifestUnknown,
		says:      "does not exist, or is private",
	},
	"missing digest": {
		reference: "app@" + string(oci.DigestOf(nil)),
		want:      ManifestUnknown,
		says:      "manifest sha256:e3b0",
	},
	"missing child": {
		arrange: func(s scene) { s.delete(s.amd.Digest) },
		want:    ManifestUnknown,
		says:    "linux/amd64: manifest",
	},
	"missing unwanted child": {arrange: func(s scene) { s.delete(s.arm.Digest) }, want: OK},
	"missing child of all": {
		arrange:   func(s scene) { s.delete(s.arm.Digest) },
		platforms: "all",
		want:      ManifestUnknown,
		says:      "linux/arm64",
	},
	"missing platform": {
		platforms: "linux/amd64,linux/s390x",
		want:      PlatformMissing,
		says:      "no image for linux/s390x; it has linux/amd64, linux/arm64",
	},
	"platform by alias": {platforms: "linux/aarch64/v8,linux/x86_64/v3", want: OK},
	"lone wrong platform": {
		arrange: func(s scene) { s.PutManifest("app", "v1", s.arm.Manifest) },
		want:    PlatformMissing,
		says:    "it has linux/arm64",
	},
	"empty index": {arrange: func(s scene) { s.AddIndex("app", "v1") }, want: PlatformMissing},
	"nested index": {arrange: func(s scene) {
		s.AddIndex("app", "v1", registrytest.Image{Manifest: s.index})
		s.delete(s.amd.Layers[0].Digest)
	}, want: BlobMissing, says: "linux/amd64: layer 1 of 2"},
	"missing layer": {
		arrange: func(s scene) { s.delete(s.amd.Layers[1].Digest) },
		want:    BlobMissing,
		says:    "linux/amd64: layer 2 of 2 (sha256:",
	},
	"missing config": {
		arrange: func(s scene) { s.delete(s.amd.Config.Digest) },
		want:    BlobMissing,
		says:    "the config",
	},
	"wrong size": {
		arrange: func(s scene) { s.edit(s.amd.Manifest, `"size": 1000`, `"size": 999`) },
		want:    DigestMismatch,
		says:    "1000 bytes, where 999",
	},
	"corrupt child": {
		arrange: func(s scene) { s.failOn(s.amd.Digest, fault{CorruptAt: 5}) },
		want:    DigestMismatch,
	},
	"corrupt config": {
		arrange: func(s scene) { s.failOn(s.amd.Config.Digest, fault{CorruptAt: 5}) },
		want:    DigestMismatch,
	},
	"corrupt layer": {
		arrange: func(s scene) { s.failOn(s.amd.Layers[0].Digest, fault{CorruptAt: 5}) },
		deep:    true,
		want:    DigestMismatch,
	},
	"malformed": {reference: "App:v1", want: InvalidReference, says: "lower-case"},
	"schema 1": {arrange: func(s scene) {
		const mediaType = "application/vnd.docker.distribution.manifest.v1+prettyjws"
		s.PutManifest("app", "v1", oci.Manifest{MediaType: mediaType, Body: []byte("{}"), Digest: oci.DigestOf(nil)})
	}, want: Unsupported, says: "schema 1"},
	"private": {
		arrange: func(s scene) { s.SetAccount("owner", "pw", "app") },
		want:    Denied,
		says:    "private or does not exist",
	},
	"rate-limited": {
		arrange: func(s scene) { s.failOn(s.amd.Layers[0].Digest, fault{Status: 429, RetryAfter: "60"}) },
		want:    RateLimited,
	},
	"down": {
		arrange: func(s scene) { s.Stop() },
		want:    Unreachable,
		says:    "connection refused",
	},
	"firewall": {
		arrange: func(s scene) { s.Inject(fault{Status: 403, Page: true}) },
		want:    Unreachable,
		says:    "a firewall or proxy",
	},
	"policy": {
		arrange: func(s scene) { s.failOn(s.amd.Digest, fault{Status: 412}) },
		want:    Denied,
		says:    "policy forbids it",
	},
	"child fails": {
		arrange: func(s scene) { s.failOn(s.amd.Digest, fault{Status: 500}) },
		want:    Unreachable,
	},
	"missing platform outranks inconclusive": {
		arrange:   func(s scene) { s.failOn(s.amd.Digest, fault{Status: 500}) },
		platforms: "linux/amd64,linux/s390x",
		want:      PlatformMissing,
	},
	"digest of a missing repository": {
		reference: "nothing@" + string(oci.DigestOf(nil)),
		want:      ManifestUnknown,
		says:      "or is private",
	},
	"broken outranks inconclusive": {arrange: func(s scene) {
		s.failOn(s.amd.Layers[0].Digest, fault{Status: 503})
		s.delete(s.amd.Layers[1].Digest)
	}, want: BlobMissing},
	"artifact": {arrange: func(s scene) { s.AddArtifact("app", "v1", "application/chart", nil) }, want: OK},
	"attestation that is gone": {arrange: func(s scene) {
		attestation := s.AddPlatformImage("app", "", "unknown/unknown", 10)
		s.AddIndex("app", "v1", s.amd, attestation)
		s.delete(attestation.Digest)
	}, platforms: "all", want: OK},
	"foreign layer": {arrange: func(s scene) {
		s.edit(s.amd.Manifest, `"size": 1000`, `"size": 1000, "urls": ["https://elsewhere.test/base"]`)
		s.delete(s.amd.Layers[0].Digest)
	}, want: OK, says: "foreign layers"},
}

func TestVerdicts(t *testing.T) {
	for name, c := range verdictCases {
		for _, via := range []string{"direct", "warm cache"} {
			t.Run(name+"/"+via, func(t *testing.T) {
				t.Parallel()
				r := rig.New(t, rig.Options{Upstream: registrytest.Options{Auth: registrytest.Bearer}})
				s := scene{
					Upstream: r.Up,
					amd:      r.Up.AddImage("app", "", 1000, 2000),
					arm:      r.Up.AddPlatformImage("app", "", "linux/arm64", 1000),
				}
				s.index = r.Up.AddIndex("app", "v1", s.amd, s.arm)
				var source Source = upstream.Direct{Set: r.Upstreams}
				// A cache that has the image must not change a verdict, unless only a body could show the fault.
				if via == "warm cache" && !strings.HasPrefix(name, "corrupt") {
					r.Pull("app", "v1", s.amd)
					r.Up.ExpireTokens()
					source = r.Mirror.As(nil).Confirmed()
				}
				if c.arrange != nil {
					c.arrange(s)
				}
				reference := "up.test/" + cmp.Or(c.reference, "app:v1")
				got := check(t, source, cmp.Or(c.platforms, "linux/amd64"), c.deep, reference)[0]
				require.Equal(t, c.want, got.Verdict, got.Detail)
				require.Contains(t, got.Detail+strings.Join(got.Warnings, ""), c.says)
			})
		}
	}
}

func TestPlatformsAreMatchedAsByContainerd(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, c := range []struct {
		node, offered, chosen string
		warns                 bool
	}{
		{node: "linux/amd64", offered: "linux/386 linux/amd64 linux/amd64/v3", chosen: "linux/amd64"},
		{node: "linux/amd64/v3", offered: "linux/amd64 linux/amd64/v2 linux/amd64/v4", chosen: "linux/amd64/v2"},
		{node: "linux/amd64", offered: "linux/arm64 linux/386", chosen: "linux/386", warns: true},
		{node: "linux/arm64", offered: "linux/arm/v6 linux/arm/v7", chosen: "linux/arm/v7", warns: true},
		{node: "linux/arm64", offered: "linux/arm/v7 linux/aarch64/v8.0", chosen: "linux/aarch64/v8.0"},
		{node: "linux/arm64/v9", offered: "linux/arm64/v8.7 linux/arm64/v8.2", chosen: "linux/arm64/v8.2"},
		{node: "linux/arm/v6", offered: "linux/armhf linux/armel", chosen: "linux/armel"},
		{node: "windows/amd64", offered: "linux/amd64 windows/amd64", chosen: "windows/amd64"},
		{node: "linux/ppc64le", offered: "linux/ppc64le/power10"},
		{node: "linux/386", offered: "linux/amd64"},
	} {
		var images []registrytest.Image
		var want oci.Digest
		for platform := range strings.FieldsSeq(c.offered) {
			images = append(images, r.Up.AddPlatformImage("app", "", platform))
			if platform == c.chosen {
				want = images[len(images)-1].Digest
			}
		}
		r.Up.AddIndex("app", "v1", images...)
		wanted, err := oci.ParsePlatforms([]string{c.node})
		require.NoError(t, err)
		checker := NewChecker(upstream.Direct{Set: r.Upstreams}, Options{Platforms: wanted})
		found := checker.Walk(t.Context(), oci.Reference{Repo: rig.Repo("app"), Tag: "v1"})
		if c.chosen == "" {
			require.Equal(t, PlatformMissing, found.Failure.Verdict, c)
			continue
		}
		require.Nil(t, found.Failure, c)
		require.Len(t, found.Manifests, 2, c)
		require.True(t, slices.ContainsFunc(found.Manifests, func(p Part) bool { return p.Digest == want }), c)
		require.Equal(t, c.warns, strings.Contains(strings.Join(found.Warnings, ""), "32-bit"), c)
	}
}

func TestPinnedDigestWhoseTagMovedIsOKWithAWarning(t *testing.T) {
	r := rig.New(t, rig.Options{})
	old, now := r.Up.AddImage("app", "v1"), r.Up.AddImage("app", "v1", 10)
	for reference, want := range map[string]string{
		"v1@" + string(old.Digest): "has moved to " + string(now.Digest),
		"v0@" + string(old.Digest): "is gone",
	} {
		got := check(t, upstream.Direct{Set: r.Upstreams}, "linux/amd64", false, "up.test/app:"+reference)[0]
		require.Equal(t, OK, got.Verdict)
		require.Equal(t, old.Digest, got.Digest)
		require.Contains(t, got.Warnings[0], want)
	}
}

func TestEachDigestIsAskedForOnceAndNoLayerIsDownloaded(t *testing.T) {
	for name, quirks := range map[string]registrytest.Quirks{
		"plain":      {},
		"ECR Public": {NoBlobHead: true, NoDigestHeader: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{Upstream: registrytest.Options{Quirks: quirks}})
			base := r.Up.AddBlob("app", 100_000)
			one := r.Up.PutImage("app", "v1", "linux/amd64", base, r.Up.AddBlob("app", 100_000))
			r.Up.PutImage("app", "v2", "linux/amd64", base)
			r.Up.PutManifest("app", "latest", one.Manifest)
			references := []string{"up.test/app", "up.test/app:v1", "up.test/app:v2", "up.test/app@" + string(one.Digest)}
			for _, got := range check(t, upstream.Direct{Set: r.Upstreams}, "linux/amd64", false, references...) {
				require.Equal(t, OK, got.Verdict)
			}
			require.Less(t, r.Up.BytesSent(match{Path: "/blobs/"}), int64(2000))
			if name == "plain" {
				require.Equal(t, 1, r.Up.Count(match{Path: string(base.Digest)}))
				manifestGets := r.Up.Count(match{Method: http.MethodGet, Path: "/manifests/"})
				require.Equal(t, 2, manifestGets, "only these spend quota")
			}
		})
	}
}

func TestShortRateLimitsAreWaitedOut(t *testing.T) {
	for _, interval := range []time.Duration{10 * time.Millisecond, time.Second, 3 * time.Second} {
		t.Run(interval.String(), func(t *testing.T) {
			quirks := registrytest.Quirks{RequestInterval: interval}
			options := registrytest.Options{Auth: registrytest.Bearer, Quirks: quirks}
			rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
				var references []string
				for i := range 12 {
					r.Up.AddImage(fmt.Sprint("app", i), "v1", 10, 10)
					references = append(references, fmt.Sprint("up.test/app", i, ":v1"))
				}
				for _, got := range check(t, upstream.Direct{Set: r.Upstreams}, "linux/amd64", false, references...) {
					require.Equal(t, OK, got.Verdict, got.Detail)
				}
				const needed = 12 * 5
				require.Less(t, r.Up.Count(match{Path: "/v2/"}), 5*needed, "the upstream was hammered")
			})
		})
	}
}

func TestLastingRateLimitIsGivenUpOn(t *testing.T) {
	for _, retryAfter := range []string{"", "1", "20"} {
		t.Run("Retry-After "+retryAfter, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
				var references []string
				for i := range 100 {
					references = append(references, fmt.Sprint("up.test/app", i, ":v1"))
				}
				r.Up.Inject(fault{Status: 429, RetryAfter: retryAfter})
				started := time.Now()
				for _, got := range check(t, upstream.Direct{Set: r.Upstreams}, "linux/amd64", false, references...) {
					require.Equal(t, RateLimited, got.Verdict)
				}
				require.Less(t, time.Since(started), time.Minute)
				require.Less(t, r.Up.Count(match{}), 60)
			})
		})
	}
}

func BenchmarkCheck500ImagesBehind50ms(b *testing.B) {
	options := registrytest.Options{Auth: registrytest.Bearer, Latency: 50 * time.Millisecond}
	r := rig.New(b, rig.Options{Upstream: options})
	var references []string
	for i := range 500 {
		repo := fmt.Sprint("app", i)
		amd := r.Up.AddImage(repo, "", 10, 10, 10, 10, 10, 10)
		r.Up.AddIndex(repo, "v1", amd, r.Up.AddPlatformImage(repo, "", "linux/arm64", 10))
		references = append(references, "up.test/"+repo+":v1")
	}
	for b.Loop() {
		for _, got := range check(b, upstream.Direct{Set: r.Upstreams}, "linux/amd64", false, references...) {
			require.Equal(b, OK, got.Verdict)
		}
	}
	b.ReportMetric(float64(r.Up.Count(match{}))/float64(b.N*500), "requests/image")
}
