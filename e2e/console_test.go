//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/browser"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

// consoleBed is a Larder with two upstreams, for a browser to look at.
type consoleBed struct {
	*rig.Larder
	hub, other *registrytest.Upstream
	node       rig.Client
}

func newConsoleBed(t *testing.T, args ...string) *consoleBed {
	b := &consoleBed{
		hub:   rig.Upstream(t, registrytest.Options{Quirks: registrytest.Quirks{Quota: 100}}),
		other: rig.Upstream(t, registrytest.Options{Seed: 1}),
	}
	args = append(args, "--upstream=hub.test="+b.hub.URL, "--upstream=other.test="+b.other.URL, "--tag-ttl=0s")
	b.Larder = rig.Serve(t, rig.ServeCommand(t.TempDir(), args...))
	b.node = b.With("User-Agent", "containerd/v2.2.10")
	return b
}

// warm sends a list, and waits until it is not warming.
func (b *consoleBed) warm(name string, images ...string) {
	b.Admin.Open(http.MethodPut, api.Prefix+"warmlists/"+name, strings.Join(images, "\n")).Finish()
	b.Admin.Get(api.Prefix + "warmlists/" + name + "?wait=30s")
}

func TestConsoleOfANewServerShowsItsAddressAndAFirstCommand(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		b.hub.AddImage("app", "v1", 100)
		tab := browser.Open(t, screen, b.Admin.URL)
		tab.Shows("#welcome", "The mirror's address is "+b.URL)
		tab.Shows("#headline", "No problems")
		tab.RequireSound("new")

		for _, view := range []struct{ address, says string }{
			{"#/images", "The cache is empty"},
			{"#/lists", "There are no lists yet.*larder warm"},
			{"#/coverage", "does not run in Kubernetes"},
			{"#/check", "Image references"},
			{"#/overview", "Nothing has been pulled"},
		} {
			tab.Use(fmt.Sprintf("nav a[href=%q]", view.address))
			tab.Shows("main", view.says)
			tab.Reload()
			tab.Shows("main", view.says)
			tab.RequireSound("new-" + view.address[2:])
		}

		first := strings.Replace(tab.Text("#welcome .command code"), "NAME:TAG", "app:v1", 1)
		run(t, strings.Fields(first)[:4]...)
		tab.Shows("#clients", "hub.test/app:v1")
		require.Empty(t, tab.Text("#welcome"))
		tab.Go("#/constructor/%")
		tab.Shows("main", "no such page")
	})
}

func TestConsoleOverview(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		web := b.hub.AddImage("shop/web", "v4", 20*mib, 9*mib)
		b.hub.AddImage("shop/api", "v4", 12*mib)
		b.hub.AddImage("operator/manager", "v2", 4*mib)
		b.hub.Delete("operator/db", string(b.hub.AddImage("operator/db", "v2", mib, mib).Layers[1].Digest))
		b.warm("shop", "hub.test/shop/web:v4", "hub.test/shop/api:v4")
		b.warm("operator", "hub.test/operator/db:v2", "hub.test/operator/manager:v2")
		for node := range 6 {
			b.node.From(fmt.Sprint("127.0.1.", node+1)).Pull("hub.test/shop/web", "v4", web)
		}
		b.node.From("127.0.1.1").Pull("other.test/tools/debug", "v1", b.other.AddImage("tools/debug", "v1", 30*mib))

		tab := browser.Open(t, screen, b.Admin.URL)
		tab.Shows("#headline", "1 problem needs attention The list operator has failed.*What to do")
		tab.Shows("#figures", "Served from the cache 9.% 3. of 34 requests.*Failed requests 0")
		tab.Shows("#figures", "204 MiB served.*3 cached, on 2 lists")
		tab.Shows("#charts", "Downloaded ?30 MiB ?From the cache ?174 MiB.*Misses ?. ?Hits ?3..*Failed requests ?0")
		tab.Shows("#upstreams", `hub.test ok \d+ s ago 96 of 100 left other.test ok`)
		tab.Shows("#clients", "127.0.1.6 containerd/v2.2.10 .* hub.test/shop/web:v4")
		const hasGreenBar = `document.querySelector("canvas").getContext("2d")
			.getImageData(0, 0, 1000, 200).data.join().includes("47,143,91,255")`
		require.True(t, browser.Eval[bool](tab, hasGreenBar), "the traffic chart is blank")
		tab.RequireSound("overview")

		slow := b.hub.AddBlob("ml/model", 3*mib)
		defer b.hub.Inject(fault{Match: match{Path: "/ml/"}, StallAt: 2 * mib})()
		b.node.Open(http.MethodGet, rig.BlobPath("hub.test/ml/model", slow.Digest), "").Take(mib)
		tab.Shows("#downloads", "hub.test/ml/model Copy layer or config sha256:.* 2 MiB of 3 MiB 1")
		tab.Use("#headline a")
		tab.Shows("#images", "operator/db:v2 Copy failed blob-missing.*layer 2 of 2.*What to do: Push the image again")
	})
}

func TestConsoleImages(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		amd := b.hub.AddPlatformImage("shop/web", "", "linux/amd64", 2*mib)
		b.hub.AddIndex("shop/web", "v4", amd, b.hub.AddPlatformImage("shop/web", "", "linux/arm64", mib))
		b.warm("shop", "hub.test/shop/web:v4")
		before := b.hub.AddImage("shop/web", "latest", mib)
		b.node.Pull("hub.test/shop/web", "latest", before)
		latest := b.hub.AddImage("shop/web", "latest", mib)
		b.node.Pull("hub.test/shop/web", "latest", latest)
		b.other.AddImage("tools/debug", "v1", mib)
		b.node.Head(rig.ManifestPath("other.test/tools/debug", "v1"))

		// Under a name other than localhost, plain HTTP has no clipboard API. The two screens try one each.
		address := b.Admin.URL
		if screen.Touch {
			address = proxyTo(t, b.Admin.URL).URL
		}
		tab := browser.Open(t, screen, address+"/#/images")
		tab.Shows("main", "2 repositories.*other.test/tools/debug.* incomplete")
		tab.RequireSound("images")
		tab.Fill("#search", "WEB:v4")
		tab.Shows("main", "1 repository .* v4 Copy complete linux/amd64 not cached: linux/arm64 2 MiB")
		tab.Shows("tbody", "the list shop none since the start ok")
		tab.Reload()
		tab.Shows("#found", "1 repository")
		tab.Fill("#search", "nginx")
		tab.Shows("main", "No cached image matches “nginx”")

		b.node.Pull("hub.test/shop/web", "latest-rc", b.hub.AddImage("shop/web", "latest-rc", 100))
		tab.Fill("#search", strings.TrimPrefix(b.URL, "http://")+"/hub.test/shop/web:latest")
		tab.Shows("tbody", "latest-rc")
		tab.Use(`td a[href*="latest&"]`)
		tab.Shows("#found", "^1 image")
		tab.Shows(".image", `^latest Reference hub.test/shop/web:latest .* Pinned by nothing`)
		tab.Shows(".image", `Last pull \d+ s ago by 127.0.0.1 Upstream tag seen`)
		tab.Shows(".image table", fmt.Sprintf("%s.* current %s.* replaced", latest.Digest[:19], before.Digest[:19]))
		tab.RequireSound("image")

		pinned := "hub.test/shop/web@" + string(latest.Digest)
		tab.Use(fmt.Sprintf(`dl button[aria-label="Copy %s"]`, pinned))
		tab.Shows("#message", "Copied")
		require.Equal(t, pinned, tab.PasteClipboardInto("#search"))

		tab.Fill("#search", string(before.Digest))
		tab.Shows(".image", "This was hub.test/shop/web:latest, until that tag moved.*export --image")
		tab.Fill("#search", "v4")
		tab.Shows(".image", "^v4 .*first take it off the lists that pin it.$")

		tab.Go("#/images/hub.test/shop/web?q=:latest&exact=true")
		tab.Shows(".image", "^latest .*Purge…$")
		tab.Use("summary")
		tab.Use(".danger")
		tab.Shows("#message", "Purged hub.test/shop/web:latest, which freed 1 MiB")
		tab.Shows("#found", "No such image is cached")
	})
}

func TestConsoleLists(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		b.hub.AddImage("app", "v1", mib)
		b.hub.AddImage("app", "v2", mib)
		b.warm("apps", "hub.test/app:v1", `hub.test/app semver=">=2"`)
		b.warm("broken", "hub.test/app:v1", "hub.test/app:v3", "elsewhere.test/app:v1")

		tab := browser.Open(t, screen, b.Admin.URL+"/#/lists")
		tab.Shows("#lists", "broken failed 1 of 3 .*What to do.* apps ready 2 of 2")
		tab.RequireSound("lists")
		tab.Use(`#lists a[href^="#/lists/broken"]`)
		tab.Shows("#images", "not-mirrored.*Allow that registry with --upstream.*app:v3.*app:v1 Copy warm ok")
		tab.Shows("#images", "app:v3 Copy failed manifest-unknown.*Correct the tag")
		tab.RequireSound("list")

		tab.Go("#/lists/apps")
		tab.Shows("#patterns", "hub.test/app semver >=2 ok v2")
		b.hub.Delete("app", "v1")
		tab.Use("#refresh")
		tab.Shows("#summary", "ready, 1 broken upstream")
		tab.Shows("#images", "app:v1 Copy warm manifest-unknown.*may have the last copy.*export --image hub.test/app:v1")

		// A refresh that takes long must not make the cached images look lost.
		defer b.hub.Inject(fault{Match: match{Path: "/manifests/"}, Hang: true})()
		tab.Use("#refresh")
		tab.Shows("#summary", "warming Cached 2 of 2 2 being checked again")

		tab.Go("#/lists/absent")
		tab.Shows("main", "absent.*Back to Lists")
	})
}

func TestConsolePagesThroughTwentyThousandImages(t *testing.T) {
	t.Parallel()
	b := newConsoleBed(t, "--stall-timeout=10m")
	// The list stays warming, but for its last image.
	defer b.other.Inject(fault{Match: match{Path: "/manifests/"}, Hang: true})()
	var images []string
	for i := range 19_999 {
		images = append(images, fmt.Sprintf("other.test/app:%05d", i))
	}
	list := strings.Join(append(images, "unknown.test/app:v1"), "\n")
	require.Equal(t, http.StatusCreated, b.Admin.Open(http.MethodPut, api.Prefix+"warmlists/large", list).Finish().Status)

	for _, screen := range []browser.Screen{browser.Desktop, browser.Phone} {
		tab := browser.Open(t, screen, b.Admin.URL+"/#/lists/large")
		tab.Shows("#images tbody", "^unknown.test/app:v1 Copy failed")
		tab.Shows(".pager", "1–50 of 20,000")
		tab.Use(".pager a:last-child")
		tab.Shows(".pager", "51–100 of 20,000")
		tab.Shows("#images tbody", "^other.test/app:00049")
		require.Equal(t, 50, browser.Eval[int](tab, `document.querySelectorAll("tbody tr").length`))
		tab.Fill("#search", ":19998")
		tab.Shows("#images tbody", "^other.test/app:19998 Copy warming not checked yet$")

		const largestAnswer = `Math.max(...performance.getEntriesByType("resource").map((r) => r.decodedBodySize))`
		require.Less(t, browser.Eval[int](tab, largestAnswer), 64<<10)
	}
}

func TestConsoleCheck(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		b := newConsoleBed(t)
		b.hub.AddImage("app", "v1", 100)
		b.hub.AddImage("app", "v2", 100)
		b.warm("apps", "hub.test/app:v1")
		tab := browser.Open(t, screen, b.Admin.URL+"/#/check")
		check := func(input string) {
			tab.Fill("#images", input)
			tab.Use("#run")
		}

		check("hub.test/app:v1\nhub.test/app:v2\nhub.test/app:v3\nelsewhere.test/app")
		tab.Shows("#outcome", "2 ok, 1 broken, 1 inconclusive")
		tab.Shows("#verdicts", "app:v3 Copy manifest-unknown no .*nearest tags.*What to do.*line 3")
		tab.Shows("#verdicts", "app:v3.*not-mirrored.*app:v1 Copy ok yes.*app:v2 Copy ok no")
		tab.RequireSound("check")

		tab.Fill("#platform", "linux/amd64, linux/arm64")
		check("apiVersion: v1\nkind: Pod\nspec:\n  containers:\n    - image: hub.test/app:v2\n")
		tab.Shows("#verdicts", "app:v2 Copy platform-missing .*linux/arm64.*line 5")
		check("kind: [")
		tab.Shows("#refusal", "Nothing was checked.*not valid YAML.*What to do")

		tab.Go("#/images/hub.test/app")
		tab.Use(".actions a")
		tab.Fill("#platform", "linux/amd64")
		tab.Use("#run")
		tab.Shows("#verdicts", "app:v1 Copy ok yes")
	})
}
