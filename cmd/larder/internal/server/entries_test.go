package server

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
)

// attestedIndex adds app:v1, with two platforms and an attestation.
func attestedIndex(up *registrytest.Upstream, repo string) (amd, arm, attestation registrytest.Image) {
	amd = up.AddImage(repo, "", 100)
	arm = up.AddPlatformImage(repo, "", "linux/arm64", 100)
	attestation = up.AddPlatformImage(repo, "", "unknown/unknown", 100)
	up.AddIndex(repo, "v1", amd, arm, attestation)
	return amd, arm, attestation
}

func TestReadyHoldsForClientsThatReadEveryManifest(t *testing.T) {
	s := warming(t, "--max-size=2MiB")
	amd, arm, attestation := attestedIndex(s.up, "app")
	s.put(t, "base", "app:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	s.up.ResetCounts()
	s.up.Delete("app", string(arm.Digest))
	require.Equal(t, "ready, warm ok", outline(s.refresh(t, "base")))
	require.Zero(t, s.up.Count(match{Path: string(arm.Digest)}))

	s.churn()
	s.up.Stop()
	s.puller.Pull("app", "v1", amd)
	for _, other := range []registrytest.Image{arm, attestation} {
		s.puller.Want(s.puller.Get(rig.ManifestPath("app", other.Digest)), other.Digest)
		s.puller.PullBlob("app", other.Config)
		require.False(t, s.stores(other.Layers[0]))
	}
}

func TestAttestationsAreHeldWithEveryPlatform(t *testing.T) {
	s := warming(t)
	_, arm, attestation := attestedIndex(s.up, "app")
	call[warmers.Status](t, s, "PUT warmlists/base?platform=all", "up.test/app:v1", http.StatusCreated)
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	s.up.Stop()
	s.puller.Pull("app", "v1", arm)
	s.puller.Pull("app", "v1", attestation)
}

func TestOtherPlatformsCostNoPullQuota(t *testing.T) {
	for host, quota := range map[string]int{"docker.io": 0, "up.test": 100} {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			up := rig.Upstream(t, registrytest.Options{Quirks: registrytest.Quirks{Quota: quota}})
			s := newStackOn(t, up, "--upstream=docker.io="+up.URL).run(t)
			attestedIndex(up, "team/app")
			call[warmers.Status](t, s, "PUT warmlists/base", host+"/team/app:v1", http.StatusCreated)
			require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
			require.Equal(t, 2, up.Count(match{Method: http.MethodGet, Path: "/manifests/"}))
		})
	}
}

func TestOtherEntryThatIsBrokenIsAWarningAndOneThatFailsIsNotReady(t *testing.T) {
	s := warming(t)
	amd, arm, attestation := attestedIndex(s.up, "app")
	s.up.Inject(fault{Match: match{Path: string(attestation.Config.Digest)}, CorruptAt: 1})
	heal := s.up.Inject(fault{Match: match{Path: string(arm.Digest)}, Status: 500})
	s.put(t, "base", "app:v1")
	require.Equal(t, "failed, failed unreachable", outline(s.await(t, "base")))
	require.True(t, s.stores(amd.Layers[0]), "the wanted platform is held all the same")
	require.Positive(t, s.metric("larder_store_pinned_bytes"))
	heal()
	status := s.refresh(t, "base")
	require.Equal(t, "ready, warm ok", outline(status))
	require.Contains(t, status.Images[0].Warnings[0], string(attestation.Digest))
}
