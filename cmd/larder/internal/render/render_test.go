package render

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/cmd/larder/internal/kustomize"
	"github.com/larder/larder/warmers/imagelist"
)

func TestMain(m *testing.M) {
	kustomize.ServeIfWorker()
	m.Run()
}

// enter makes an archive's files the working folder, with no helm, and returns its lines that start with "=".
func enter(t *testing.T, name string) (want []string) {
	archive, err := txtar.ParseFile(name)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, txtar.Write(archive, dir))
	t.Chdir(dir)
	t.Setenv("PATH", "")
	for line := range strings.Lines(string(archive.Comment)) {
		if expected, found := strings.CutPrefix(strings.TrimSpace(line), "= "); found {
			want = append(want, expected)
		}
	}
	return want
}

// findingsOf lists each image with each of its places, then the warnings, then the files that could not be read.
func findingsOf(t *testing.T, options Options, paths ...string) (found []string) {
	var list imagelist.List
	summary, err := Read(t.Context(), paths, options, &list)
	require.NoError(t, err)
	for _, image := range list.Images() {
		for _, source := range image.Sources {
			found = append(found, fmt.Sprint(image.Reference, " ", source.Place))
		}
	}
	for _, w := range list.Warnings {
		found = append(found, "warning: "+w.String())
	}
	for _, w := range summary.Unreadable {
		found = append(found, "error: "+w.String())
	}
	return slices.Compact(found)
}

func TestRepositories(t *testing.T) {
	names, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		t.Run(filepath.Base(name), func(t *testing.T) {
			want := enter(t, name)
			require.Equal(t, strings.Join(want, "\n"), strings.Join(findingsOf(t, Options{}, "."), "\n"))
		})
	}
}

func TestOptionsChooseWhatIsRead(t *testing.T) {
	enter(t, "testdata/kustomize.txtar")
	require.Contains(t, findingsOf(t, Options{NoRender: true}, "."), "docker.io/library/web:latest base/pod.yaml:6")
	require.Contains(t, findingsOf(t, Options{}, "base"), "docker.io/library/web:latest base/pod.yaml:6")
	require.Contains(t, findingsOf(t, Options{}, "prod/kustomization.yaml"), "r.test/side:1 base/pod.yaml:8")
	for _, pattern := range []string{"prod", "./prod/", "**/prod", "pr*d", "prod/**", "prod/kustomization.yaml"} {
		found := strings.Join(findingsOf(t, Options{Exclude: []string{pattern}}, "."), "\n")
		require.NotContains(t, found, "r.test/web:1.2", pattern)
		require.Contains(t, found, "r.test/web:next", pattern)
	}
}

func TestChartTakesTheUsersValues(t *testing.T) {
	enter(t, "testdata/charts.txtar")
	options := Options{Values: []string{"web/values-prod.yaml"}, Set: []string{"job.image.tag=7"}}
	want := []string{"r.test/web:prod web/values-prod.yaml:1", "r.test/job:7 web/values.yaml:6"}
	require.Subset(t, findingsOf(t, options, "web"), want)

	_, err := Read(t.Context(), []string{"web/values.yaml"}, options, new(imagelist.List))
	require.ErrorContains(t, err, "there is none")
	_, err = Read(t.Context(), []string{"web"}, Options{Values: []string{"absent.yaml"}}, new(imagelist.List))
	require.ErrorContains(t, err, "--values absent.yaml")
	_, err = Read(t.Context(), []string{"web"}, Options{Set: []string{"bad"}}, new(imagelist.List))
	require.ErrorContains(t, err, "must be KEY=VALUE")
}

func TestBuildImagesAreReadFromFoldersOnRequest(t *testing.T) {
	enter(t, "testdata/files.txtar")
	require.Subset(t, findingsOf(t, Options{BuildImages: true}, "."), []string{
		"r.test/builder:1 app.Dockerfile:1",
		"r.test/gitlab:1 .gitlab-ci.yml:1",
		"r.test/github:1 .github/workflows/ci.yml:1",
	})
}

func TestEnvironmentOutranksTheEnvFile(t *testing.T) {
	enter(t, "testdata/compose.txtar")
	t.Setenv("DB_TAG", "17")
	require.Contains(t, findingsOf(t, Options{}, "compose.yaml"), "r.test/db:17 compose.yaml:4")
}

func TestEnvFileCannotDoubleWithEveryLine(t *testing.T) {
	content := "KEY=\"first\nsecond\"\nA=x\n" + strings.Repeat("A=$A$A\n", 100) + "TAG=1\n"
	own, err := parseEnvFile(content, func(string) (string, bool) { return "", false })
	require.NoError(t, err)
	require.Equal(t, map[string]string{"KEY": "first\nsecond", "A": strings.Repeat("x", maxVariableLength), "TAG": "1"}, own)
}

// Real files are not ours to ship. REAL_INPUTS names a folder of them, each beside a NAME.expected
// list of its images. The folder of that name with "-small" has more.
func TestRealInputs(t *testing.T) {
	if os.Getenv("REAL_INPUTS") == "" {
		t.Skip("REAL_INPUTS is not set")
	}
	lists, err := filepath.Glob(os.Getenv("REAL_INPUTS") + "*/*.expected")
	require.NoError(t, err)
	require.NotEmpty(t, lists)
	for _, path := range lists {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			var list imagelist.List
			_, err = Read(t.Context(), []string{strings.TrimSuffix(path, ".expected")}, Options{}, &list)
			require.Equal(t, len(want) == 0, err != nil, "%v", err)
			got := []string{}
			for _, image := range list.Images() {
				got = append(got, image.Reference)
			}
			require.Equal(t, strings.Fields(string(want)), got)
		})
	}
}
