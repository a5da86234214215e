//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers/api"
)

var screenshot = flag.String("screenshot", "", "write a picture of the status page to this file")

func openBrowser(t *testing.T) context.Context {
	options := append(
		chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"),
		chromedp.UserDataDir(filepath.Join(os.Getenv("HOME"), rand.Text())),
		chromedp.Flag("disable-component-update", true),
		chromedp.WindowSize(1280, 1000),
		chromedp.WSURLReadTimeout(time.Minute),
	)
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, stopTab := chromedp.NewContext(ctx)
	t.Cleanup(func() {
		stopTab()
		stopBrowser()
		stop()
	})
	require.NoError(t, chromedp.Do(ctx))
	return ctx
}

func TestStatusPage(t *testing.T) {
	hub := rig.Upstream(t, registrytest.Options{Quirks: registrytest.Quirks{Quota: 100}})
	other := rig.Upstream(t, registrytest.Options{Seed: 1})
	files := t.TempDir()
	larder := rig.Serve(t, rig.ServeCommand(t.TempDir(),
		"--upstream=hub.test="+hub.URL, "--upstream=other.test="+other.URL,
		"--admin-token-file="+rig.File(t, "s3cret"), "--warm-file="+files))
	admin := larder.Admin.With("Authorization", "Bearer s3cret")
	node := larder.With("User-Agent", "containerd/v2.2.10")
	put := func(name, images string) {
		admin.Open(http.MethodPut, api.Prefix+"warmlists/"+name, images).Finish()
		admin.Get(api.Prefix + "warmlists/" + name + "?wait=30s")
	}
	web := hub.AddImage("shop/web", "v4", 20*mib, 9*mib)
	broken := hub.AddImage("operator/db", "v2", mib, mib)
	hub.AddImage("shop/api", "v4", 12*mib)
	hub.AddImage("operator/manager", "v2", 4*mib)
	hub.Delete("operator/db", string(broken.Layers[1].Digest))
	put("a-shop", "hub.test/shop/web:v4\nhub.test/shop/api:v4")
	put("operator", "hub.test/operator/db:v2\nhub.test/operator/manager:v2")
	for range 6 {
		node.Pull("hub.test/shop/web", "v4", web)
	}
	other.Stop()
	node.Head(rig.ManifestPath("other.test/tools/debug", "latest"))
	slow := hub.AddBlob("ml/model", 3*mib)
	defer hub.Inject(fault{Match: match{Path: "/ml/"}, StallAt: 2 * mib})()
	node.Open(http.MethodGet, rig.BlobPath("hub.test/ml/model", slow.Digest), "").Take(mib)

	tab := openBrowser(t)
	browse := func(steps ...chromedp.Action[chromedp.Void]) { require.NoError(t, chromedp.Do(tab, steps...)) }
	text := func(selector string) string {
		script := fmt.Sprintf("document.querySelector(%q).innerText", selector)
		text, err := chromedp.Run(tab, chromedp.Evaluate[string](script))
		require.NoError(t, err)
		return text
	}
	shows := func(selector, want string) {
		t.Helper()
		rig.Eventually(t, selector+" shows "+want, func() bool { return strings.Contains(text(selector), want) })
	}
	browse(chromedp.Navigate(larder.Admin.URL), chromedp.WaitVisible("#token"), chromedp.SendKeys("#token", "guess\r"))
	shows("#trouble", "token is missing or wrong")
	require.NotContains(t, text("body"), "hub.test")
	browse(chromedp.SendKeys("#token", "s3cret\r"))
	shows("#figures", "100%")
	wantLists := `(?s)operator/db:v2\s+operator\s+blob-missing\s+no\s.*layer 2 of 2.*` +
		`operator\s+api\s+failed.*a-shop\s+api\s+ready`
	require.Regexp(t, wantLists, text("#lists"))
	require.Regexp(t, `(?s)hub.test\s+ok\s+96 of 100 left.*other.test\s+unreachable`, text("#upstreams"))
	shows("#figures", "174 MiB served")
	shows("#downloads", "2 MiB of 3 MiB")
	shows("#failures", "other.test/tools/debug:latest")
	shows("#clients", "containerd/v2.2.10")
	if *screenshot != "" {
		picture, err := chromedp.Run(tab, chromedp.FullScreenshot(100))
		require.NoError(t, errors.Join(err, os.WriteFile(*screenshot, picture, 0o644)))
	}

	const markup = "<img src=x onerror=alert(1)>"
	require.NoError(t, os.WriteFile(filepath.Join(files, markup+".txt"), []byte("hub.test/shop/web:v4\n"), 0o600))
	larder.Head(rig.ManifestPath("hub.test/shop/web", "v4"), "User-Agent", markup)
	larder.Head(rig.ManifestPath("hub.test/shop/web", url.PathEscape(markup)))
	for _, selector := range []string{"#lists", "#clients", "#failures"} {
		shows(selector, markup)
	}
	countStrangers := `document.images.length + ` +
		`performance.getEntriesByType("resource").filter(r => !r.name.startsWith(location.origin)).length`
	strangers, err := chromedp.Run(tab, chromedp.Evaluate[int](countStrangers))
	require.NoError(t, err)
	require.Zero(t, strangers)
	larder.Kill()
	shows("#trouble", "out of date")
}
