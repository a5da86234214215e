//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/larder/larder/e2e/internal/tutorial"
)

func TestGettingStartedOnALaptop(t *testing.T) {
	// There is no network here. make e2e has downloaded crane's modules, and the cache of them can act as a proxy.
	t.Setenv("GOPROXY", "file://"+os.Getenv("GOMODCACHE")+"/cache/download")
	t.Setenv("GOSUMDB", "off")
	clone := t.TempDir()
	run(t, "git", "-c", "safe.directory=*", "clone", "-q", "..", clone)
	tutorial.Run(t, "../docs/getting-started.md", clone, strings.NewReplacer())
}
