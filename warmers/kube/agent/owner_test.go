package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/registry/registrytest"
)

func TestAdoptionBesideAnEarlierReleaseLosesNoFile(t *testing.T) {
	authority, err := registrytest.NewAuthority()
	require.NoError(t, err)
	config := nodeconfig.Config{Mirror: placeholderMirror, CA: string(authority.PEM()), Agent: install}
	for i := range 20 {
		config.Upstreams = append(config.Upstreams, fmt.Sprintf("up%d.test", i))
	}
	earlier, err := nodeconfig.NewPlan("containerd", config)
	require.NoError(t, err)
	a := &Agent{install: install}
	a.Dir = t.TempDir()
	a.Hosts.Agent = install + runningSuffix
	_, _, err = earlier.WriteBeside(a.Dir)
	require.NoError(t, err)
	before, _ := filepath.Glob(filepath.Join(a.Dir, "up*", "*"))
	require.Len(t, before, 40)

	// The earlier agent does without a pause what it does every 2 s.
	running, stop := context.WithCancel(t.Context())
	var earlierAgent sync.WaitGroup
	earlierAgent.Go(func() {
		for running.Err() == nil {
			_, _, _ = earlier.WriteBeside(a.Dir)
		}
	})
	err = a.Prepare(t.Context())
	stop()
	earlierAgent.Wait()
	require.NoError(t, err)

	require.NoError(t, nodeconfig.RemoveHosts(a.Dir, install))
	after, _ := filepath.Glob(filepath.Join(a.Dir, "up*", "*"))
	require.Equal(t, before, after)
}
