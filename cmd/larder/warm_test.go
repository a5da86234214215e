package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

func TestListAcceptedJustBeforeAKillIsFinishedAfterIt(t *testing.T) {
	t.Parallel()
	up, dir := rig.Upstream(t, registrytest.Options{}), t.TempDir()
	image := up.AddImage("app", "v1", 1<<20)
	release := up.Inject(registrytest.Fault{Hang: true})
	larder := rig.Serve(t, mirrorOf(up, dir))
	reply := larder.Admin.Open(http.MethodPut, api.Prefix+"warmlists/base", "up.test/app:v1")
	require.Equal(t, http.StatusCreated, reply.Status)
	larder.Kill()
	release()

	larder = rig.Serve(t, mirrorOf(up, dir))
	status, err := api.Client{Server: larder.Admin.URL}.List(t.Context(), "base", time.Minute)
	require.NoError(t, err)
	require.Equal(t, warmers.Ready, status.State)
	larder.Kill() // Ready is durable too.
	up.Stop()
	rig.Serve(t, mirrorOf(up, dir)).Pull("app", "v1", image)
}
