//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
)

func TestContainerdPullsAPrivateImageOnlyWithItsCredentials(t *testing.T) {
	o := startOrigin(t, "one.test")
	private, public := o.push(t, "private/app", "v1"), o.push(t, "public/app", "v1")
	command := rig.ServeCommand(t.TempDir(), "--upstream", o.host, "--client-credentials")
	for range 2 { // The second time, the origin is off and Larder has been restarted.
		larder := rig.Serve(t, command)
		owner := startNode(t, "--upstream", o.host, "--mirror", larder.URL)
		owner.pullAndRun(private.name, private, "--user", user+":"+password)

		stranger := startNode(t, "--upstream", o.host, "--mirror", larder.URL)
		for _, login := range [][]string{nil, {"--user", user + ":guess"}} {
			for _, reference := range []string{private.name, private.repo + "@" + private.digest(t)} {
				out, err := stranger.pull(reference, login...)
				require.Error(t, err, out)
			}
		}
		stranger.pullAndRun(public.name, public)
		o.stop()
		larder.Terminate()
		require.NoError(t, larder.Wait())
	}
}
