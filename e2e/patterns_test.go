//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/distribution/distribution/v3/configuration"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// The list refreshes once a day, so only distribution's own notification can tell of the new tag.
func TestPushedTagThatMatchesAPatternPullsOfflineOnEveryReplica(t *testing.T) {
	t.Parallel()
	const token = "from-the-registry"
	notified := "127.0.0.1:" + freePort()
	o := startOrigin(t, "one.test", configuration.Endpoint{
		Name:    "larder",
		URL:     "http://" + notified + api.NotificationsPath,
		Headers: http.Header{"Authorization": {"Bearer " + token}},
		Timeout: 10 * time.Second,
	})
	f := startFleet(t, registrytest.Options{}, 2,
		"--upstream="+o.host, "--platform="+thisPlatform, "--notification-token-file="+rig.File(t, token))
	f.add("--admin-listen=" + notified)
	f.awaitMembers(f.replicas...)

	first := o.push(t, "public/app", "1.30.0")
	run(t, "larder", "warm", "--server", f.replicas[0].Admin.URL, "--refresh", "24h",
		"base", first.repo+` semver=">=1.30 <2" newest=3`)

	pushed := o.push(t, "public/app", "1.31.0")
	pushedAt := time.Now()
	rig.Eventually(t, "the new tag is warm everywhere", func() bool {
		list := f.replicas[1].list("base")
		isPushed := func(image warmers.ImageStatus) bool { return image.Reference == pushed.name }
		return list.State == warmers.Ready && slices.ContainsFunc(list.Images, isPushed)
	})
	t.Logf("it was warm on all three replicas %v after its push", time.Since(pushedAt).Round(time.Millisecond))

	o.stop()
	for _, r := range f.replicas {
		startNode(t, "--upstream", o.host, "--mirror", r.URL).pullAndRun(pushed.name, pushed)
	}
}
