//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

// TestRendering runs scripts with the real helm and git. Each has a registry, up.test, with the
// image app:v1, and a web server at $CHARTS that serves the folder served.
func TestRendering(t *testing.T) {
	project, err := filepath.Abs("..")
	require.NoError(t, err)
	steps := stepsOfAction(t)
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: func(env *testscript.Env) error {
		up, err := registrytest.Start(registrytest.Options{Network: rig.Loopback{T: t}})
		if err != nil {
			return err
		}
		env.Defer(up.Stop)
		up.AddImage("app", "v1", 1000)
		server := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(env.WorkDir, "served"))))
		env.Defer(server.Close)

		env.Setenv("CHARTS", server.URL)
		env.Setenv("LARDER_NO_BUILT_IN_UPSTREAMS", "true")
		env.Setenv("LARDER_UPSTREAM", "up.test="+up.URL)
		env.Setenv("HOME", filepath.Join(env.WorkDir, ".home"))
		env.Setenv("GOMODCACHE", os.Getenv("GOMODCACHE"))
		env.Setenv("GOCACHE", os.Getenv("GOCACHE"))
		env.Setenv("GITHUB_ACTION_PATH", project)
		env.Setenv("ACTION_BUILD", steps["Build Larder"])
		env.Setenv("ACTION_CHECK", steps["Check the images"])
		return nil
	}})
}

// stepsOfAction returns the scripts of the GitHub Action by name.
func stepsOfAction(t *testing.T) map[string]string {
	content, err := os.ReadFile("../action.yml")
	require.NoError(t, err)
	var action struct {
		Runs struct{ Steps []struct{ Name, Run string } }
	}
	require.NoError(t, yaml.Load(content, &action))
	scripts := map[string]string{}
	for _, step := range action.Runs.Steps {
		scripts[step.Name] = step.Run
	}
	return scripts
}
