package registry_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

func TestEveryRoutingFormReachesItsOwnUpstream(t *testing.T) {
	other := rig.Upstream(t, upConfig{Seed: 1, Quirks: quirks{RejectNS: true}})
	r := start(t, rig.Options{Configure: func(c *upstream.Config) {
		for _, name := range []string{"other.test", "other.test:5000", "docker.io"} {
			c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: name, URL: other.URL})
		}
	}})
	mine, theirs := r.Up.AddImage("team/app", "v1", kib), other.AddImage("team/app", "v1", kib)
	official, tricky := other.AddImage("library/nginx", "v1", kib), r.Up.AddImage("blobs/manifests", "v1", kib)
	self := strings.TrimPrefix(r.URL, "http://")
	for path, want := range map[string]oci.Digest{
		"team/app/manifests/v1":                              mine.Digest,
		"team/app/manifests/v1?ns=other.test":                theirs.Digest,
		"team/app/manifests/v1?ns=OTHER.test%3A5000":         theirs.Digest,
		"other.test/team/app/manifests/v1":                   theirs.Digest,
		"other.test/team/app/manifests/v1?ns=other.test":     theirs.Digest,
		"other.test/team/app/manifests/v1?ns=" + self:        theirs.Digest,
		"other.test_5000/team/app/manifests/v1":              theirs.Digest,
		"other.test:5000/team/app/manifests/v1":              theirs.Digest,
		"docker.io/nginx/manifests/v1":                       official.Digest,
		"library/nginx/manifests/v1?ns=registry-1.docker.io": official.Digest,
		"blobs/manifests/manifests/v1":                       tricky.Digest,
	} {
		reply := r.Get("/v2/" + path)
		require.Equal(t, string(want), reply.Header.Get("Docker-Content-Digest"), "%s: %s", path, reply.Body)
	}
	require.Equal(t, 1, other.Count(match{Method: http.MethodGet, Path: "nginx"}), "both spellings are one entry")
	require.Equal(t, "other.test", r.Head("/v2/team/app/manifests/v1?ns=other.test").Header.Get("OCI-Namespace"))
}

func TestBadRequestsGetTheSpecsErrorsAndCostNothingUpstream(t *testing.T) {
	r := start(t, rig.Options{})
	for request, want := range map[string]string{
		"GET /v2/app/manifests/v1?ns=stranger.test": "404 NAME_UNKNOWN",
		"GET /v2/stranger.test/app/manifests/v1":    "404 NAME_UNKNOWN",
		"GET /v2/_catalog":                          "404 NAME_UNKNOWN",
		"GET /v2/App/manifests/v1":                  "400 NAME_INVALID",
		"GET /v2/a/%2e%2e/b/manifests/v1":           "400 NAME_INVALID",
		"GET /v2/app/manifests/-v1":                 "404 MANIFEST_UNKNOWN",
		"GET /v2/app/manifests/sha256:abc":          "400 DIGEST_INVALID",
		"GET /v2/app/blobs/v1":                      "400 DIGEST_INVALID",
		"GET /v2/app/referrers/md5:abc":             "400 DIGEST_INVALID",
		"GET /v2/app/tags/list?n=-1":                "400 PAGINATION_NUMBER_INVALID",
		"POST /v2/app/blobs/uploads/":               "405 UNSUPPORTED",
		"PUT /v2/app/manifests/v1":                  "405 UNSUPPORTED",
		"DELETE /v2/app/manifests/v1":               "405 UNSUPPORTED",
	} {
		method, path, _ := strings.Cut(request, " ")
		reply := r.Open(method, path, "").Finish()
		var body struct{ Errors []struct{ Code string } }
		require.NoError(t, json.Unmarshal(reply.Body, &body), request)
		require.Equal(t, want, fmt.Sprint(reply.Status, " ", body.Errors[0].Code), request)
	}
	require.Equal(t, http.StatusOK, r.Get("/v2/").Status)
	require.Zero(t, r.Up.Count(match{}))
}

func TestManifestsAreServedByteForByte(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Quirks: quirks{StrictAccept: true}}})
	amd, arm := r.Up.AddImage("app", "", kib), r.Up.AddPlatformImage("app", "", "linux/arm64", kib)
	foreign := `{"schemaVersion":2, "layers":[{"digest":"` + string(oci.DigestOf(nil)) +
		`","urls":["https://elsewhere.test/base"]}]}`
	for tag, m := range map[string]oci.Manifest{
		"index":   r.Up.AddIndex("app", "", amd, arm),
		"chart":   r.Up.AddArtifact("app", "", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", nil).Manifest,
		"windows": {MediaType: oci.MediaTypeDockerManifest, Body: []byte(foreign)},
		"schema1": {
			MediaType: "application/vnd.docker.distribution.manifest.v1+prettyjws",
			Body:      []byte(`{"schemaVersion": 1}`),
		},
		"large": {MediaType: oci.MediaTypeManifest, Body: []byte("{}" + strings.Repeat(" ", oci.MaxManifestSize-2))},
	} {
		m = r.Up.PutManifest("app", tag, m)
		for _, path := range []string{rig.ManifestPath("app", tag), rig.ManifestPath("app", m.Digest)} {
			head, get := r.Head(path), r.Get(path, "Accept", "text/plain")
			r.Want(get, m.Digest)
			for _, reply := range []*rig.Reply{head, get} {
				require.Equal(t, m.MediaType, reply.Header.Get("Content-Type"))
				require.Equal(t, strconv.Itoa(len(m.Body)), reply.Header.Get("Content-Length"))
				require.Equal(t, string(m.Digest), reply.Header.Get("Docker-Content-Digest"))
			}
			require.Equal(t, http.StatusNotModified, r.Get(path, "If-None-Match", get.Header.Get("ETag")).Status)
		}
		require.Equal(t, http.StatusNotFound, r.Head(rig.BlobPath("app", m.Digest)).Status, "a manifest is not a blob")
	}
	require.Zero(t, r.Up.Count(match{Path: string(arm.Digest)}), "children are fetched on demand")
	r.Pull("app", "index", arm)
}

func TestUnusableManifestsAreABadGateway(t *testing.T) {
	r := start(t, rig.Options{})
	for want, m := range map[string]oci.Manifest{
		"hash to":        {MediaType: oci.MediaTypeManifest, Body: []byte("{}"), Digest: oci.DigestOf(nil)},
		"not a manifest": {MediaType: "text/html", Body: []byte("<html>Please log in</html>")},
		"limit of 4 MiB": {MediaType: oci.MediaTypeManifest, Body: make([]byte, oci.MaxManifestSize+1)},
	} {
		m = r.Up.PutManifest("app", "v1", m)
		for _, path := range []string{v1, rig.ManifestPath("app", m.Digest)} {
			reply := r.Get(path)
			require.Equal(t, http.StatusBadGateway, reply.Status)
			require.Contains(t, string(reply.Body), want)
		}
	}
	require.Zero(t, r.Store.Usage().Blobs)
}

func TestSHA512(t *testing.T) {
	r := start(t, rig.Options{})
	blob, m := r.Up.AddBlob("app", 100*kib), r.Up.AddImage("app", "").Manifest
	blob.Digest, m.Digest = digest.SHA512.FromBytes(blob.Bytes()), digest.SHA512.FromBytes(m.Body)
	r.Up.PutBlob("app", blob)
	r.Up.PutManifest("app", "v1", m)
	for range 2 {
		r.PullBlob("app", blob)
		r.Want(r.Get(v1), m.Digest)
		r.Up.Stop()
		r.Restart()
	}
}

func TestBlobHeadAgreesWithGetAndDownloadsNothing(t *testing.T) {
	r := start(t, rig.Options{})
	blob := r.Up.AddBlob("app", mib)
	path := rig.BlobPath("app", blob.Digest)
	cold := r.Head(path)
	require.Zero(t, r.Up.Count(gets(blob)))
	for _, reply := range []*rig.Reply{r.Get(path), r.Get(path), r.Head(path)} {
		for _, name := range []string{"Content-Length", "Content-Type", "Docker-Content-Digest", "Accept-Ranges", "ETag"} {
			require.NotEmpty(t, cold.Header.Get(name))
			require.Equal(t, cold.Header.Get(name), reply.Header.Get(name), name)
		}
	}
	require.Equal(t, http.StatusNotModified, r.Get(path, "If-None-Match", cold.Header.Get("ETag")).Status)
}

func TestBlobSaysWhereItIs(t *testing.T) {
	r := start(t, rig.Options{})
	blob := r.Up.AddBlob("app", kib)
	path := rig.BlobPath("app", blob.Digest) + "?ns=up.test"
	for _, state := range []string{"cold", "warm"} {
		require.Equal(t, path, r.Get(path).Header.Get("Location"), state)
	}
}

func TestTagListsArePagedByTheMirror(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Quirks: quirks{PageSize: 2}}})
	m := r.Up.AddImage("app", "a").Manifest
	for _, tag := range []string{"e", "b", "d", "c"} {
		r.Up.PutManifest("app", tag, m)
	}
	var pages [][]string
	for path := "/v2/up.test/app/tags/list?n=3&ns=up.test"; path != ""; {
		require.Contains(t, path, "/v2/up.test/app/tags/list?")
		require.Contains(t, path, "ns=up.test")
		reply := r.Get(path)
		var page struct{ Tags []string }
		require.NoError(t, json.Unmarshal(reply.Body, &page))
		pages = append(pages, page.Tags)
		path, _, _ = strings.Cut(strings.TrimPrefix(reply.Header.Get("Link"), "<"), ">")
	}
	require.Equal(t, [][]string{{"a", "b", "c"}, {"d", "e"}}, pages)

	none := r.Get("/v2/app/tags/list?n=0")
	require.JSONEq(t, `{"name":"app","tags":[]}`, string(none.Body))
	require.Empty(t, none.Header.Get("Link"))
	require.Equal(t, http.StatusNotFound, r.Get("/v2/absent/tags/list").Status)
	r.Up.Stop()
	require.JSONEq(t, `{"name":"app","tags":["d","e"]}`, string(r.Get("/v2/app/tags/list?last=cc").Body))
}

func TestReferrersAreJoinedFilteredAndKept(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Quirks: quirks{PageSize: 1}}})
	image := r.Up.AddImage("app", "v1")
	path := "/v2/app/referrers/" + string(image.Digest)
	listed := func(reply *rig.Reply) []oci.Descriptor {
		require.Equal(t, oci.MediaTypeIndex, reply.Header.Get("Content-Type"))
		links, err := oci.Manifest{Body: reply.Body}.Links()
		require.NoError(t, err)
		require.NotNil(t, links.Manifests)
		return links.Manifests
	}
	require.Empty(t, listed(r.Get(path)))
	signature := r.Up.AddArtifact("app", "", "application/sig+json", &image.Manifest)
	r.Up.AddArtifact("app", "", "application/sbom", &image.Manifest)
	require.Len(t, listed(r.Get(path)), 2)
	r.Pull("app", string(signature.Digest), signature)

	r.Up.Stop()
	r.Restart()
	filtered := r.Get(path + "?artifactType=application/sig+json")
	require.Equal(t, "artifactType", filtered.Header.Get("OCI-Filters-Applied"))
	require.Len(t, listed(filtered), 1)
	require.Equal(t, signature.Digest, listed(filtered)[0].Digest)
}

func TestMissingReferrersAPIIsNotAnEmptyList(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Quirks: quirks{NoReferrers: true}}})
	reply := r.Get("/v2/app/referrers/" + string(r.Up.AddImage("app", "v1").Digest))
	require.Equal(t, http.StatusNotFound, reply.Status)
	require.NotContains(t, string(reply.Body), "NAME_UNKNOWN")
}

func TestCachedFallbackTagListsTheReferrersInAnOutage(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Quirks: quirks{NoReferrers: true}}})
	image := r.Up.AddImage("app", "v1")
	tag := oci.FallbackTag(image.Digest)
	index := r.Up.AddIndex("app", tag, r.Up.AddArtifact("app", "", "application/sig+json", &image.Manifest))
	r.Want(r.Get(rig.ManifestPath("app", tag)), index.Digest)
	r.Up.Stop()
	r.Want(r.Get("/v2/app/referrers/"+string(image.Digest)), index.Digest)
}

func TestPrivateHoldingsAreNotServedOrReused(t *testing.T) {
	r := start(t, rig.Options{})
	secret := registrytest.BlobOf([]byte(`{"config":{}}`))
	for _, mediaType := range []string{"", oci.MediaTypeManifest} {
		holding := storage.Holding{Repo: rig.Repo("app"), MediaType: mediaType}
		require.NoError(t, r.Store.Put(secret.Digest, secret.Bytes(), holding))
	}
	r.Up.Stop()
	r.Restart()
	for _, repo := range []string{"app", "other"} {
		require.Equal(t, http.StatusBadGateway, r.Get(rig.BlobPath(repo, secret.Digest)).Status)
		require.Equal(t, http.StatusBadGateway, r.Get(rig.ManifestPath(repo, secret.Digest)).Status)
	}
}
