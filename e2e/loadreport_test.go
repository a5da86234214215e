//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/e2e/internal/browser"
	"github.com/larder/larder/internal/rig"
)

func TestLoadTestReportInABrowser(t *testing.T) {
	browser.OnEachScreen(t, func(t *testing.T, screen browser.Screen) {
		upstream := rig.ReservedAddress(t)
		larder := rig.Serve(t, rig.ServeCommand(t.TempDir(), "--upstream=loadtest.test=http://"+upstream))
		page := filepath.Join(t.TempDir(), "report.html")
		out, _ := try(t, "larder", "loadtest", "--html="+page, "--upstream-listen="+upstream,
			"--image-size=256KiB", "--nodes=4",
			"--target=origin", "--target="+larder.URL, "--target=<img>=http://127.0.0.1:1")
		require.FileExists(t, page, out)

		tab := browser.Open(t, screen, "file://"+page)
		tab.Shows("#summary", `as fast as .*: its median pull took .* <img> completed no pull\.$`)
		tab.Shows("dl", "Load 4 nodes Rounds 3 for each target, of 4 pulls Images 1 generated, of 256 KiB")
		tab.Shows("section:nth-child(3)", "Time of a pull.*Time since the target's first pull")
		const lengths = `[...document.querySelectorAll("section:nth-child(3) .line")]
			.map((line) => line.getTotalLength() > 0)`
		require.Equal(t, []bool{true, true, false}, browser.Eval[[]bool](tab, lengths), "a dead target has no pull time")
		tab.RequireSound("load-test")
	})
}
