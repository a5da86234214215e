//go:build e2e

package e2e

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/browser"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
)

// proxy serves a Larder's admin listener under a path and a name of its own.
type proxy struct {
	URL    string
	broken atomic.Bool
}

func proxyTo(t *testing.T, adminURL string) *proxy {
	target, err := url.Parse(adminURL)
	require.NoError(t, err)
	forward := http.StripPrefix("/larder", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Origin") // A Larder with no token refuses any other site.
		},
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	})
	p := new(proxy)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.broken.Load() {
			http.Error(w, "<html>nginx</html>", http.StatusBadGateway)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p.URL = strings.Replace(server.URL, "127.0.0.1", "one.test", 1) + "/larder"
	return p
}

func TestConsoleFollowsAnOutageWithNoTraffic(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t, "--upstream-probe-interval=1s")
		b.node.Pull("hub.test/app", "v1", b.hub.AddImage("app", "v1", 100))
		tab := browser.Open(t, screen, b.Admin.URL)
		tab.Shows("#upstreams", `hub.test ok \d+ s ago.*Not used yet, and so not contacted: other.test`)

		b.hub.Stop()
		tab.Shows("#headline", "hub.test is unreachable.*What to do: Check the registry")
		tab.Shows("#upstreams", `hub.test unreachable \d+ s ago`)
		tab.RequireSound("outage")

		require.NoError(t, b.hub.Resume())
		tab.Shows("#headline", "No problems")
		tab.Shows("#upstreams", `hub.test ok \d+ s ago`)
		require.Zero(t, b.other.Count(match{}))
	})
}

func TestConsolePutsEachPullAndFailureOnItsNode(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		image := b.hub.AddImage("app", "v1", 100)
		for node := 1; node <= 3; node++ {
			client := b.From(fmt.Sprint("127.0.1.", node))
			client.Get(rig.ManifestPath("hub.test/app", image.Digest))
			for range 4 + node {
				client.Head(rig.ManifestPath("hub.test/app", "v9"))
			}
		}
		layer := oci.DigestOf([]byte("gone"))
		b.Get(rig.BlobPath("hub.test/app", layer))
		b.Get(rig.BlobPath("hub.test/app", layer))

		tab := browser.Open(t, screen, b.Admin.URL)
		tab.Shows("#headline", "20 of 23 requests failed in the last hour")
		tab.Shows("#figures", "Served from the cache 8% 2 of 23 requests.*Failed requests 20")
		tab.Shows("#charts", "Failed requests ?20")
		for node := 1; node <= 3; node++ {
			tab.Shows("#clients", fmt.Sprintf(`127.0.1.%d \S+ \d+ s ago hub.test/app@%s`, node, image.Digest[:19]))
		}
		tab.Shows("#failures", `app:v9 Copy not-found 127.0.1.3 \(7 times\) 127.0.1.2 \(6 times\) 127.0.1.1 \(5 times\)`)
		tab.Shows("#failures", "hub.test/app Copy layer or config "+string(layer[:19]))
		require.NotContains(t, tab.Text("#failures"), "app@"+string(layer[:19]))
		tab.RequireSound("failures")

		tab.Use("#headline button")
		require.Equal(t, "Failed pulls", browser.Eval[string](tab, "document.activeElement.innerText"))
	})
}

func TestConsoleKeepsUpdatingAroundASelection(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		b.Head(rig.ManifestPath("hub.test/first", "v1"))
		tab := browser.Open(t, screen, b.Admin.URL)
		tab.Shows("#failures", "hub.test/first:v1")
		browser.Eval[bool](tab, `getSelection().selectAllChildren(document.querySelector("#failures code")), true`)

		b.Head(rig.ManifestPath("hub.test/second", "v1"))
		tab.Shows("#failures", "hub.test/second:v1.*hub.test/first:v1")
		require.Equal(t, "hub.test/first:v1", browser.Eval[string](tab, "getSelection().toString()"))
	})
}

func TestConsoleSignsInAndOut(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		tokenFile := rig.File(t, "s3cret")
		b := newConsoleBed(t, "--admin-token-file="+tokenFile)
		tab := browser.Open(t, screen, b.Admin.URL+"/#/images")
		signIn := func(token string) {
			tab.Fill("#token", token)
			tab.Use("#sign-in button")
		}

		signIn("s3’cret")
		tab.Shows("#sign-in", "The token was not accepted. It has the character ’")
		tab.RequireSound("sign-in")
		tab.Reload()
		signIn("“s3cret\u200b” ")
		tab.Shows("main", "The cache is empty")
		tab.Reload()
		tab.Shows("footer", "You have the admin role")

		tab.Use("#sign-out")
		tab.Shows("main", "^Sign in")
		tab.Reload()
		tab.Shows("main", "^Sign in")
		require.Zero(t, browser.Eval[int](tab, "sessionStorage.length"))

		signIn("s3cret")
		tab.Shows("main", "The cache is empty")
		require.NoError(t, os.WriteFile(tokenFile, []byte("geändert"), 0o600))
		tab.Shows("#sign-in", "Your token no longer works")
		signIn("geändert")
		tab.Shows("main", "The cache is empty")
	})
}

func TestConsoleShowsMistakesInWatchedFiles(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		folder := t.TempDir()
		b := newConsoleBed(t, "--warm-file="+folder)
		b.hub.AddImage("app", "v1", 100)
		write := func(name, content string) {
			require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
		}
		write("base.txt", "hub.test/app:v1\n")
		tab := browser.Open(t, screen, b.Admin.URL+"/#/lists")
		tab.Shows("#lists", "base.txt ready")

		write("base.txt", "hub.test/app:v1\nhub.test/app::v2\n")
		write("new.txt", "hub.test/App:v1\n")
		write("service.yaml", "kind: Service\n")
		tab.Shows("#lists", "new.txt failed .*new.txt:1.*Correct the file.* base.txt")
		tab.Shows("#lists", "base.txt edit rejected .*base.txt:2.*last good version")
		tab.Shows("#skipped", "service.yaml")
		require.Empty(t, tab.Text("#lists .good"))
		tab.RequireSound("files")
		tab.Go("#/overview")
		tab.Shows("#headline", "2 problems.*The file of the list new.txt cannot be used")
		tab.Shows("#headline", "No image was found in 1 watched file")

		write("base.txt", "hub.test/app:v1\n")
		write("new.txt", "hub.test/app:v1\n")
		tab.Shows("#headline", "No problems")
	})
}

func TestConsoleSaysHowOldItsFiguresAre(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		b.node.Pull("hub.test/app", "v1", b.hub.AddImage("app", "v1", 100))
		front := proxyTo(t, b.Admin.URL)
		tab := browser.Open(t, screen, front.URL+"/")
		tab.Shows("#clients", "hub.test/app:v1")

		front.broken.Store(true)
		tab.Shows("#trouble", `A proxy in front of Larder answered with 502 Bad Gateway`)
		tab.Shows("#trouble", `What you see is from .*, ([4-9]|\d\d) s ago\. What to do`)
		tab.Shows("#clients", "hub.test/app:v1")
		tab.RequireSound("proxy")
		front.broken.Store(false)
		tab.Shows("#trouble", "^$")

		direct := browser.Open(t, screen, b.Admin.URL)
		direct.Shows("#clients", "hub.test/app:v1")
		b.Kill()
		direct.Shows("#trouble", `Larder cannot be reached\. What you see is from .*, \d+ s ago`)
	})
}

func TestConsoleShowsMarkupAsText(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		const markup = "<img src=x onerror=alert(1)>"
		asText := regexp.QuoteMeta(markup)
		folder := t.TempDir()
		b := newConsoleBed(t, "--warm-file="+folder)
		b.hub.AddImage("app", "v1", 100)
		b.other.Inject(fault{Status: 500, Body: `{"errors": [{"code": "UNKNOWN", "message": "` + markup + `"}]}`})
		list := "images: [hub.test/app:v1, other.test/app:v1]\nimage: '" + markup + "/a:b'\n"
		require.NoError(t, os.WriteFile(filepath.Join(folder, markup+"#?%.yaml"), []byte(list), 0o600))
		b.Head(rig.ManifestPath("hub.test/app", "v1"), "User-Agent", markup)
		b.Head(rig.ManifestPath("hub.test/app", url.PathEscape(markup)))
		b.Get(rig.ManifestPath("other.test/app", "v1"))

		tab := browser.Open(t, screen, b.Admin.URL)
		for _, part := range []string{"#headline", "#upstreams", "#failures", "#clients"} {
			tab.Shows(part, asText)
		}
		tab.RequireSound("markup")
		tab.Go("#/lists")
		tab.Use("#lists a")
		tab.Shows("h2", asText+`#\?%\.yaml`)
		tab.Shows("#images", asText)
		tab.RequireSound("markup-list")

		tab.Go("#/images?q=" + url.QueryEscape(markup))
		tab.Shows("#found", asText)
		tab.Use("#found a")
		tab.Fill("#images", "other.test/app:v1\nhub.test/<img/src=x>")
		tab.Use("#run")
		tab.Shows("#verdicts", "hub.test/<img/src=x> Copy invalid-reference.*"+asText)
		tab.RequireSound("markup-check")
	})
}
