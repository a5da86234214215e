package imagelist

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/larder/larder/registry/oci"
)

var expectation = regexp.MustCompile(` #= (.*)`)

type sample struct {
	name, content string
	want          []string // "LINE finding"
}

func samples(t testing.TB) (all []sample) {
	archive, err := txtar.ParseFile("testdata/cases.txtar")
	require.NoError(t, err)
	for _, file := range archive.Files {
		s := sample{name: file.Name, content: expectation.ReplaceAllString(string(file.Data), "")}
		for i, line := range strings.Split(string(file.Data), "\n") {
			if match := expectation.FindStringSubmatch(line); match != nil {
				for finding := range strings.FieldsSeq(match[1]) {
					s.want = append(s.want, fmt.Sprintf("%03d %s", i+1, finding))
				}
			}
		}
		slices.Sort(s.want)
		all = append(all, s)
	}
	return all
}

func findings(t *testing.T, list *List, content string) (found []string) {
	require.NoError(t, list.Read("input", strings.NewReader(content)))
	for _, image := range list.Images() {
		for _, source := range image.Sources {
			finding := image.Reference
			if image.Invalid != "" {
				finding = "invalid"
			} else if source.Inferred {
				finding = "~" + finding
			}
			found = append(found, fmt.Sprintf("%03d %s", source.Line, finding))
		}
	}
	for _, pattern := range list.Patterns() {
		for _, source := range pattern.Sources {
			found = append(found, fmt.Sprintf("%03d %s", source.Line, strings.ReplaceAll(pattern.String(), " ", "|")))
		}
	}
	for _, w := range list.Warnings {
		found = append(found, fmt.Sprintf("%03d warning", w.Line))
	}
	slices.Sort(found)
	return found
}

func TestEachKindOfFileHoweverItIsSaved(t *testing.T) {
	utf16 := func(s string) string {
		s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
		return s
	}
	for _, s := range samples(t) {
		t.Run(s.name, func(t *testing.T) {
			crlf := strings.ReplaceAll(s.content, "\n", "\r\n")
			variants := []string{s.content, crlf, "\ufeff" + s.content, utf16(crlf), strings.TrimSpace(s.content)}
			if !strings.HasSuffix(s.name, ".yaml") && !strings.HasSuffix(s.name, ".json") {
				variants = append(variants, strings.ReplaceAll(s.content, " ", "\u00a0"))
				variants = append(variants, strings.ReplaceAll(s.content, "\n", "\r"))
			}
			for i, saved := range variants {
				require.Equal(t, s.want, findings(t, new(List), saved), "variant %d", i)
			}
			for _, finding := range findings(t, &List{DeclaredOnly: true}, s.content) {
				require.NotContains(t, finding, "~")
			}
		})
	}
}

func TestSourcesNameTheOwnerAndWhatIsNeverPulled(t *testing.T) {
	var list List
	pod := "apiVersion: %s\nkind: %s\nmetadata: {name: web, namespace: shop}\n" +
		"spec: {containers: [{image: app, imagePullPolicy: Never}]}\n---\n"
	content := fmt.Sprintf(pod+pod, "v1", "Pod", "example.com/v1", "Thing")
	require.NoError(t, list.Read("f", strings.NewReader(content)))
	require.Equal(t, []Source{
		{Place: Place{"f", 4}, Object: "Pod/shop/web", NeverPulled: true},
		{Place: Place{"f", 9}, Object: "Thing/shop/web"},
	}, list.Images()[0].Sources)
}

func TestUnreadableInputNamesItsCause(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("a0: &a0 [x, x, x, x, x, x, x, x, x]\n")
	for i := 1; i < 12; i++ {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, c := range [][2]string{
		{"kind: Pod\nspec:\n\tcontainers: []\n", "line 3 is not valid YAML"},
		{"rules:\n  - resources:\n      - pods\n      - pods/log\n     verbs:\n      - get\n", "line 5 is not valid YAML"},
		{"/* note */\n{\n  \"files\": [\n    \"src/a.ts\",\n    \"src/b.ts\"\n  ]\n}\n", "is not valid YAML"},
		{"```yaml\nimage: a/b:1\n```\n", "Markdown fence"},
		{"spec:\n\u00a0\u00a0image: a/b:1\n", "no-break space"},
		{"text: '{{ $value }}'\nspec:\n  a: 1\n b: 2\n", "line 4 is not valid YAML"},
		{strings.Repeat("a\n", 400_001), "limit of 400000 times"},
		{"images: [{name: " + strings.Repeat("a", 1<<20) + ", tags: [" + strings.Repeat("1,", 100) + "]}]", "of 64 MiB"},
		{"n\x00g\x00", "not text"},
		{strings.Repeat("a", MaxSize+1), "limit of 32 MiB"},
		{"a: " + strings.Repeat("[", 100_000), "depth"},
		{"a: &loop [*loop]", "nested deeper"},
		{"a: &loop {<<: *loop}", "nested deeper"},
		{bomb.String(), "aliases expand"},
	} {
		require.ErrorContains(t, new(List).Read("input", strings.NewReader(c[0])), c[1])
	}
}

func TestWordsInAJSONFileAreNoList(t *testing.T) {
	require.ErrorContains(t, new(List).Read("a.json", strings.NewReader("fi\npods/exec\n")), "not valid YAML or JSON")
}

func TestFolderReadsWhatCouldDeclareImages(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"..data/images":      "a/linked:1",
		"deep/pod.YML":       "image: a/yaml:1",
		"more.txt":           "a/text:1",
		"README.md":          "a/prose:1",
		".git/x.yaml":        "image: a/hidden:1",
		"NOTES.txt":          "Thank you for installing.",
		"base.txt":           "nginx\nredis\n",
		"tool.yml":           "build: {image: latest}\n",
		"langs.json":         `["en", "fr"]`,
		"paths.json":         `["src/a.ts", "src/b.ts"]`,
		"CODEPATHS":          "src/a\nsrc/b\n",
		"c/Chart.yaml":       "name: c\n",
		"c/templates/a.yaml": "image: a/template:1\n",
		"Dockerfile":         "FROM a/built:1\n",
		"ci.yml":             "test: {image: a/ci:1, script: [make]}\n",
		"Makefile":           "all:\n\tgo build\n",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	require.NoError(t, os.Symlink("..data/images", filepath.Join(dir, "images")))
	var list List
	require.NoError(t, list.ReadPath(dir))
	var got []string
	for _, image := range list.Images() {
		got = append(got, strings.TrimPrefix(image.Reference, "docker.io/"))
	}
	require.Equal(t, []string{"a/linked:1", "a/text:1", "a/yaml:1"}, got)
	require.Len(t, list.Warnings, 2)
	require.Contains(t, list.Warnings[0].String(), "base.txt: left out")
	require.Contains(t, list.Warnings[1].String(), `tool.yml:1: "latest" was left out`)
}

func TestSheetWithAnotherHeaderOrNoneIsReadByItsCells(t *testing.T) {
	for _, content := range []string{
		"Dienst;Abbild;Zeit\nweb;a/web:1;10:30\ncache;redis;11:00\n",
		"a/web:1,team/shop\nredis,team/data\n",
		"Abbild\na/web:1\nredis\n",
		"redis\na/web:1\n",
		"from\tdestination\na/web:1\tb/web:1\nredis:latest\tb/redis:1\n",
	} {
		var list List
		require.NoError(t, list.Read("sheet.csv", strings.NewReader(content)))
		var got []string
		for _, image := range list.Images() {
			got = append(got, image.Reference)
		}
		require.Equal(t, []string{"docker.io/a/web:1", "docker.io/library/redis:latest"}, got, content)
	}
}

func TestLargeListIsReadItemByItem(t *testing.T) {
	const pods = 300
	pod := `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p%d"},"note":"` + strings.Repeat(",", 500) +
		`","spec":{"containers":[{"image":"a/app:%[1]d"}]}},` + "\n"
	var content strings.Builder
	content.WriteString(`{"apiVersion":"v1","items":[`)
	for i := range pods {
		fmt.Fprintf(&content, pod, i+1)
	}
	content.WriteString(`{}],"kind":"List"}`)

	var list List
	require.NoError(t, list.Read("f", strings.NewReader(content.String())))
	require.Equal(t, pods, list.Len())
	for _, image := range list.Images() {
		line := image.Sources[0].Line
		require.Equal(t, fmt.Sprint("docker.io/a/app:", line), image.Reference)
		require.Equal(t, []Source{{Place: Place{"f", line}, Object: fmt.Sprint("Pod/p", line)}}, image.Sources)
	}
}

func FuzzRead(f *testing.F) {
	for _, s := range samples(f) {
		f.Add(s.content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		var list List
		if list.Read("input", strings.NewReader(content)) != nil {
			return
		}
		for _, image := range list.Images() {
			require.Positive(t, image.Sources[0].Line)
			if image.Invalid == "" {
				ref, err := oci.ParseReference(image.Reference)
				require.NoError(t, err)
				require.Equal(t, image.Reference, ref.String())
			}
		}
	})
}
