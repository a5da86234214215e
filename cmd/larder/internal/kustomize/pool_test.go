package kustomize

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	ServeIfWorker()
	m.Run()
}

const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: app}]}}\n"

func folderOf(t *testing.T, files map[string]string) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestBuildContactsNoServer(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	var pool Pool
	defer pool.Close()
	for _, entry := range []string{
		"resources: [pod.yaml, URL/pod.yaml, URL/repo.git//base]",
		"resources: [pod.yaml]\nconfigMapGenerator: [{name: c, files: [URL/file]}]",
		"resources: [pod.yaml]\n" +
			"transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: t}, path: URL/p}']",
	} {
		entry = strings.ReplaceAll(entry, "URL", server.URL)
		dir := folderOf(t, map[string]string{"pod.yaml": pod, "kustomization.yaml": entry})
		result := pool.Build(t.Context(), Request{Dir: dir})
		require.Contains(t, result.Manifests, "image: app", entry)
		require.True(t, len(result.Remote) > 0 || result.Failure != "", entry)
	}
	require.Zero(t, requests.Load())
}

func TestBuildThatTakesTooMuchMemoryIsEndedAndTheNextOneWorks(t *testing.T) {
	var pool Pool
	defer pool.Close()
	huge := fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: [%s1]}", strings.Repeat("1,", 4_000_000))
	files := map[string]string{"kustomization.yaml": "resources: [pod.yaml]", "pod.yaml": huge}
	require.Contains(t, pool.Build(t.Context(), Request{Dir: folderOf(t, files)}).Failure, "limit of 300 MiB of memory")

	files["pod.yaml"] = "\ufeff" + strings.ReplaceAll(pod, "\n", "\r\n")
	dir := folderOf(t, files)
	result := pool.Build(t.Context(), Request{Dir: dir})
	require.Contains(t, result.Manifests, "image: app")
	require.Equal(t, []string{filepath.Join(dir, "kustomization.yaml"), filepath.Join(dir, "pod.yaml")}, result.Files)
}
