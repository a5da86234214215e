package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func get(t *testing.T, path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	Handler().ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return answer
}

var (
	linkInPage     = regexp.MustCompile(`(?:src|href)="(page/[^"]+)"`)
	importInScript = regexp.MustCompile(`(?:from|import) ?"([^"]+\.js)"`)
)

func TestEveryFileThatTheConsoleAsksForIsServed(t *testing.T) {
	index := get(t, "/")
	require.Contains(t, index.Header().Get("Content-Security-Policy"), "default-src 'none'")
	var wanted []string
	for _, link := range linkInPage.FindAllStringSubmatch(index.Body.String(), -1) {
		wanted = append(wanted, link[1])
	}
	require.NoError(t, fs.WalkDir(page, "page", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ".js") {
			for _, imported := range importInScript.FindAllStringSubmatch(get(t, "/"+name).Body.String(), -1) {
				wanted = append(wanted, path.Join(path.Dir(name), imported[1]))
			}
		}
		return err
	}))

	require.Contains(t, wanted, "page/views/overview.js")
	for _, name := range wanted {
		assert.Equal(t, http.StatusOK, get(t, "/"+name).Code, name)
	}
	assert.Equal(t, http.StatusNotFound, get(t, "/page/views/").Code)
}

func TestEveryVerdictAndFailureHasAdvice(t *testing.T) {
	advice := get(t, "/page/advice.js").Body.String()
	constant := regexp.MustCompile(`(?:Verdict|Kind) = "([a-z-]+)"`)
	for _, file := range []string{"../../preflight/verdict.go", "../../../registry/oci/failure.go"} {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		causes := constant.FindAllSubmatch(source, -1)
		require.NotEmpty(t, causes)
		for _, cause := range causes {
			if name := string(cause[1]); name != "ok" {
				key := regexp.MustCompile(`(?m)^  "?` + name + `"?:`)
				assert.True(t, key.MatchString(advice), "advice.js has nothing on %s", name)
			}
		}
	}
}
