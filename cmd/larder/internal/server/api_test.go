package server

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

// call makes an API request, requires its status, and decodes the answer.
func call[T any](t testing.TB, s *stack, request, body string, status int, headers ...string) (value T) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	reply := s.asker.Open(method, api.Prefix+path, body, headers...).Finish()
	require.Equal(t, status, reply.Status, "%s: %.500s", request, reply.Body)
	requireAsDocumented(t, method, api.Prefix+path, reply)
	if status >= 400 {
		require.Equal(t, "application/problem+json", reply.Header.Get("Content-Type"))
	}
	if status != http.StatusNoContent {
		require.NoError(t, json.Unmarshal(reply.Body, &value))
	}
	return value
}

func TestCheckAsksTheUpstreamAndSaysWhatIsHeld(t *testing.T) {
	s := newStack(t, registrytest.Options{}, "--prefetch-limit=0").run(t)
	gone, partial := s.up.AddImage("gone", "v1", 100), s.up.AddImage("partial", "v1", 100, 100)
	s.puller.Pull("whole", "v1", s.up.AddImage("whole", "v1", 100))
	s.puller.Pull("gone", "v1", gone)
	s.up.Delete("gone", "v1")
	partial.Layers = partial.Layers[:1]
	s.puller.Pull("partial", "v1", partial)

	list := "up.test/whole:v1\nup.test/gone:v1\nup.test/partial:v1\nother.test/app\nUP/App"
	for _, body := range []string{list, `{"images": ["` + strings.ReplaceAll(list, "\n", `", "`) + `"]}`} {
		got := map[string]string{}
		for _, r := range call[preflight.Report](t, s, "POST check", body, http.StatusOK).Images {
			got[r.Reference] = fmt.Sprint(r.Verdict, " ", *r.Held)
		}
		require.Equal(t, map[string]string{
			"up.test/whole:v1":      "ok true",
			"up.test/gone:v1":       "manifest-unknown true",
			"up.test/partial:v1":    "ok false",
			"other.test/app:latest": "not-mirrored false",
			"UP/App":                "invalid-reference false",
		}, got)
	}
	for request, body := range map[string]string{
		"POST check?platform=linux/arm64": "up.test/whole:v1",
		"POST check":                      "images: [up.test/whole:v1]\nplatforms: [linux/arm64]",
	} {
		report := call[preflight.Report](t, s, request, body, http.StatusOK)
		require.Equal(t, preflight.PlatformMissing, report.Images[0].Verdict)
	}
}

func TestBadAPIRequestsNameTheirCause(t *testing.T) {
	s := newStack(t, registrytest.Options{}).run(t)
	var many strings.Builder
	for i := range 20_001 {
		fmt.Fprintln(&many, "app:"+strconv.Itoa(i))
	}
	for _, c := range []struct {
		request, body string
		status        int
		says          string
	}{
		{"POST check", "", 422, "no images"},
		{"POST check", "app:${TAG}", 422, "unexpanded"},
		{"POST check", `{"images": ["a"], "platform": ["all"]}`, 400, `unknown field "platform"`},
		{"POST check", `{"images": ["a"], "platforms": ["arm"]}`, 400, "not a platform"},
		{"POST check", "kind: [", 400, "not valid YAML"},
		{"POST check", many.String(), 413, "the limit is 20000"},
		{"GET check", "", 405, "takes POST"},
		{"GET nothing", "", 404, "not a route"},
	} {
		require.Contains(t, call[api.Problem](t, s, c.request, c.body, c.status).Detail, c.says)
	}
}

func TestBareNameMeansTheListOfTheAPIOrTheOnlyOne(t *testing.T) {
	first := filepath.Join(t.TempDir(), "base")
	second := filepath.Join(t.TempDir(), "base")
	for _, path := range []string{first, second} {
		require.NoError(t, os.WriteFile(path, []byte("up.test/app:v1"), 0o600))
	}
	s := warming(t, "--warm-file="+first, "--warm-file="+second)

	problem := call[api.Problem](t, s, "GET warmlists/base", "", http.StatusConflict)
	require.Contains(t, problem.Detail, first)
	require.Contains(t, problem.Detail, second)
	chosen := s.now(t, "base?namespace="+url.QueryEscape(filepath.Dir(second)))
	require.Equal(t, filepath.Dir(second), chosen.Namespace)

	s.put(t, "base", "app:v1")
	require.Equal(t, warmers.FromAPI, s.now(t, "base").Source)
	call[api.Problem](t, s, "GET warmlists/base?source=file", "", http.StatusConflict)
}

func TestAPIOnLoopbackRefusesBrowsersFromElsewhere(t *testing.T) {
	s := newStack(t, registrytest.Options{}).run(t)
	fromElsewhere := [][]string{
		{"Host", "rebound.test"},
		{"Origin", "https://elsewhere.test"},
		{"Sec-Fetch-Site", "cross-site"},
	}
	for _, header := range fromElsewhere {
		call[api.Problem](t, s, "POST check", "up.test/app", http.StatusForbidden, header...)
		call[api.Problem](t, s, "GET nothing", "", http.StatusForbidden, header...)
	}
	call[preflight.Report](t, s, "POST check", "up.test/app", http.StatusOK,
		"Host", "localhost:5001", "Sec-Fetch-Site", "same-origin")
}

func TestAPIOffLoopbackNeedsItsToken(t *testing.T) {
	elsewhere := func(s *stack) *stack {
		_, port, _ := net.SplitHostPort(s.AdminAddress())
		s.asker.URL = "http://127.0.0.1:" + port
		require.Equal(t, http.StatusOK, s.asker.Get("/healthz").Status)
		require.Equal(t, http.StatusOK, s.asker.Get("/metrics").Status)
		return s
	}
	off := elsewhere(newStack(t, registrytest.Options{}, "--admin-listen=:0").run(t))
	problem := call[api.Problem](t, off, "POST check", "up.test/app", http.StatusForbidden)
	require.Contains(t, problem.Detail, "--admin-token-file")

	token := rig.File(t, "first\n")
	s := elsewhere(newStack(t, registrytest.Options{}, "--admin-listen=:0", "--admin-token-file="+token).run(t))
	call[api.Problem](t, s, "POST check", "up.test/app", http.StatusUnauthorized)
	call[preflight.Report](t, s, "POST check", "up.test/app", http.StatusOK,
		"Authorization", "Bearer first", "Host", "larder.test")
	require.NoError(t, os.WriteFile(token, []byte("second"), 0o600))
	call[api.Problem](t, s, "POST check", "up.test/app", http.StatusUnauthorized, "Authorization", "Bearer first")
}
