package helm

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/preflight"
)

var versions = []string{"1.0.0", "1.2.0+build", "1.10.0", "2.0.0-rc.1"}

// archiveOf packs a chart named web, whose appVersion is its version.
func archiveOf(t *testing.T, version string) []byte {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	content := fmt.Sprintf("{name: web, appVersion: %q}", version)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "web/Chart.yaml", Size: int64(len(content))}))
	_, err := archive.Write([]byte(content))
	require.NoError(t, errors.Join(err, archive.Close(), compressor.Close()))
	return packed.Bytes()
}

func startHTTPRepository(t *testing.T) string {
	mux := http.NewServeMux()
	serve := func(name string, content []byte) {
		mux.HandleFunc("/charts/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	}
	index := []byte("entries:\n  web:\n  - {version: 0.1.0, urls: [lost.tgz]}\n")
	for _, version := range versions {
		index = fmt.Appendf(index, "  - {version: %q, urls: [web-%[1]s.tgz]}\n", version)
		serve("web-"+version+".tgz", archiveOf(t, version))
	}
	serve("index.yaml", index)
	mux.HandleFunc("/down/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func startRegistry(t *testing.T) *registrytest.Upstream {
	up, err := registrytest.Start(registrytest.Options{Auth: registrytest.Bearer, Network: rig.Loopback{T: t}})
	require.NoError(t, err)
	t.Cleanup(up.Stop)
	put := func(tag string, archive []byte, digest oci.Digest) {
		blob := up.PutBlob("charts/web", registrytest.BlobOf(archive))
		body := fmt.Sprintf(`{"schemaVersion": 2, "layers": [{"mediaType": %q, "digest": %q, "size": %d}]}`,
			chartLayerTypes[0], digest, blob.Size)
		up.PutManifest("charts/web", tag, oci.Manifest{MediaType: v1.MediaTypeImageManifest, Body: []byte(body)})
	}
	for _, version := range versions {
		archive := archiveOf(t, version)
		put(strings.ReplaceAll(version, "+", "_"), archive, oci.DigestOf(archive))
	}
	put("0.1.0", []byte("other"), oci.DigestOf([]byte("lost")))
	return up
}

func verdictOf(t *testing.T, err error) preflight.Verdict {
	failure, ok := errors.AsType[*FetchError](err)
	require.True(t, ok, "%v", err)
	return failure.Failure.Verdict
}

func TestFetchChoosesVersionsAndNamesWhatIsMissing(t *testing.T) {
	server, up := startHTTPRepository(t), startRegistry(t)
	fetcher := &Fetcher{Upstreams: upstream.Config{NoBuiltIn: true}}
	var paths []string
	for _, repository := range []string{server + "/charts", "oci://" + up.Host() + "/charts/"} {
		fetch := func(name, version string) (string, error) {
			return fetcher.Fetch(t.Context(), Remote{Repository: repository, Name: name, Version: version, PlainHTTP: true})
		}
		for wanted, want := range map[string]string{
			"1.0.0": "1.0.0", "1.2.0+build": "1.2.0+build", "~1.2": "1.2.0+build", "1.x": "1.10.0", "": "1.10.0",
			">=2.0.0-0": "2.0.0-rc.1",
		} {
			path, err := fetch("web", wanted)
			require.NoError(t, err, wanted)
			chart, err := Load(path)
			require.NoError(t, err)
			require.Equal(t, want, chart.AppVersion, "%s in %s", wanted, repository)
			paths = append(paths, path)
		}
		_, err := fetch("web", "1.0.1")
		require.Equal(t, preflight.ManifestUnknown, verdictOf(t, err))
		require.ErrorContains(t, err, `no version "1.0.1"; the nearest are 1.0.0`)
		_, err = fetch("absent", "1.0.0")
		require.Equal(t, preflight.ManifestUnknown, verdictOf(t, err))
		_, err = fetch("web", "0.1.0")
		require.Equal(t, preflight.BlobMissing, verdictOf(t, err))
	}

	withLogin := strings.Replace(server, "//", "//me:secret@", 1)
	_, err := fetcher.Fetch(t.Context(), Remote{Repository: withLogin + "/down", Name: "web"})
	require.Equal(t, preflight.Unreachable, verdictOf(t, err))
	require.NotContains(t, err.Error(), "secret")

	fetcher.Close()
	for _, path := range paths {
		require.NoFileExists(t, path)
	}
}

func TestChartWhoseBytesDoNotMatchIsRefused(t *testing.T) {
	up := startRegistry(t)
	up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/blobs/"}, CorruptAt: 1})
	fetcher := &Fetcher{Upstreams: upstream.Config{NoBuiltIn: true}}
	defer fetcher.Close()
	chart := Remote{Repository: "oci://" + up.Host() + "/charts/web", Version: "1.0.0", PlainHTTP: true}
	_, err := fetcher.Fetch(t.Context(), chart)
	require.Equal(t, preflight.DigestMismatch, verdictOf(t, err))
}

func TestDependenciesAreAddedToACopy(t *testing.T) {
	dir := t.TempDir()
	write := func(name, dependencies string) *Chart {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, name), 0o700))
		content := fmt.Sprintf("{name: %s, dependencies: [%s]}", filepath.Base(name), dependencies)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name, ChartFile), []byte(content), 0o600))
		chart, err := Load(filepath.Join(dir, name))
		require.NoError(t, err)
		return chart
	}
	write("common", "")
	write("app/charts/own", "")
	app := write("app", `{name: own}, {name: common, repository: "file://../common"}`)
	var r Renderer
	staged, err := r.withDependencies(t.Context(), app, t.TempDir(), 0)
	require.NoError(t, err)
	complete, err := Load(staged)
	require.NoError(t, err)
	require.Empty(t, complete.missingDependencies())
	require.Len(t, app.missingDependencies(), 1)

	_, err = r.withDependencies(t.Context(), write("remote", `{name: db, repository: "oci://x.invalid"}`), t.TempDir(), 0)
	require.ErrorContains(t, err, `its dependency "db" is missing`)
	_, err = r.withDependencies(t.Context(), write("loop", `{name: loop, repository: "file://."}`), t.TempDir(), 0)
	require.ErrorContains(t, err, "depend on each other")
}

func TestLockFileChoosesWithinTheRange(t *testing.T) {
	chart := &Chart{Path: t.TempDir()}
	lock := "dependencies: [{name: other, version: 1.5.0}, {name: db, version: 1.0.0}]"
	require.NoError(t, os.WriteFile(filepath.Join(chart.Path, "Chart.lock"), []byte(lock), 0o600))
	require.Equal(t, "1.0.0", chart.lockedVersion(Dependency{Name: "db", Version: "1.x"}))
	require.Equal(t, "2.x", chart.lockedVersion(Dependency{Name: "db", Version: "2.x"}))
}
