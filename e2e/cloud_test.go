//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/cloudtest"
	"github.com/larder/larder/internal/rig"
)

func cloudConfig(t *testing.T, c *cloudtest.Cloud) string {
	const entry = "upstreams: [{name: %q, credentials: %s, ca-file: %q}]"
	return "--config=" + rig.File(t, fmt.Sprintf(entry, c.Wildcard, c.Service, c.CAFile))
}

func withEnv(env []string, command ...string) []string {
	return slices.Concat([]string{"env"}, env, command)
}

func TestContainerdPullsFromECRAcrossTheExpiryOfTokens(t *testing.T) {
	t.Parallel()
	const tokenLife = 4 * time.Second
	ecr := cloudtest.Start(t, cloudtest.IRSA, tokenLife)
	written := t.TempDir()
	env := slices.Concat(ecr.Env, []string{"HOME=" + written, "TMPDIR=" + written})
	command := rig.ServeCommand(filepath.Join(written, "data"), cloudConfig(t, ecr), "--log-level=debug")
	larder := rig.Serve(t, withEnv(env, command...))
	node := startNode(t, "--upstream", ecr.Host, "--mirror", larder.URL)

	// Each image is new, so each pull needs the registry. Only Larder has a way there.
	began := time.Now()
	for i := 0; ecr.Issued.Load() < 3 || time.Since(began) < 2*tokenLife; i++ {
		require.Less(t, time.Since(began), time.Minute)
		tag := fmt.Sprint("v", i)
		pushUnique(t, ecr.Registry, cloudtest.Repo, tag)
		out, err := node.pull(ecr.Host + "/" + cloudtest.Repo + ":" + tag)
		require.NoError(t, err, out)
	}
	status := run(t, "larder", "status", "--server", larder.Admin.URL)
	require.Regexp(t, `CLOUD LOGIN.*\n`+ecr.Host+` +ecr `, status)
	require.Regexp(t, `credentials +\*.amazonaws.com +ecr`, status)

	told := status + string(larder.Admin.Get("/metrics").Body)
	larder.Terminate()
	require.NoError(t, larder.Wait())
	told += larder.Output.String() + contentOfFolder(t, written)
	require.Contains(t, told, cloudtest.Repo)
	for _, secret := range ecr.Secrets() {
		require.False(t, strings.Contains(told, secret), "a secret is in the log, the status, the metrics or a file")
	}
}

func contentOfFolder(t *testing.T, folder string) string {
	var all strings.Builder
	require.NoError(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		all.Write(content)
		return err
	}))
	return all.String()
}

func TestCheckLogsInToEachCloud(t *testing.T) {
	t.Parallel()
	for _, identity := range cloudtest.Identities {
		c := cloudtest.Start(t, identity, time.Hour)
		c.Registry.AddImage(cloudtest.Repo, "v1", 100)
		run(t, withEnv(c.Env, "larder", "check", cloudConfig(t, c), c.Host+"/"+cloudtest.Repo+":v1")...)
		require.EqualValues(t, 1, c.Issued.Load(), identity)
	}
}
