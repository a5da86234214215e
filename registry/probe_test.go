package registry_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

const probeInterval = 15 * time.Second

func withProbes(t *testing.T, up registrytest.Options, test func(*testing.T, *rig.Rig)) {
	probing := func(c *upstream.Config) { c.ProbeInterval = probeInterval }
	rig.InVirtualTime(t, rig.Options{Upstream: up, Configure: probing}, test)
}

func healthAfter(r *rig.Rig, wait time.Duration) string {
	time.Sleep(wait)
	return r.Upstreams.Statuses()[0].Health
}

func TestHealthFollowsAnOutageWithNoTraffic(t *testing.T) {
	outages := map[string]struct {
		fault  registrytest.Fault
		health string
	}{
		"connections close":    {registrytest.Fault{Drop: true}, "unreachable"},
		"it hangs":             {registrytest.Fault{Hang: true}, "timeout"},
		"503":                  {registrytest.Fault{Status: 503}, "unreachable"},
		"a firewall":           {registrytest.Fault{Status: 403, Page: true}, "unreachable"},
		"a default backend":    {registrytest.Fault{Status: 404, Page: true}, "unreachable"},
		"a limit on the probe": {registrytest.Fault{Status: 429}, "rate-limited"},
	}
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
				r.Pull("app", "v1", r.Up.AddImage("app", "v1", 100))
				lift := r.Up.Inject(outage.fault)
				require.Equal(t, outage.health, healthAfter(r, 30*time.Second))
				lift()
				require.Equal(t, "ok", healthAfter(r, 30*time.Second))
				require.WithinDuration(t, time.Now(), r.Upstreams.Statuses()[0].Checked, 20*time.Second)
			})
		})
	}
}

func TestRootThatAnswersDoesNotHideFailingCalls(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		lift := r.Up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/manifests/"}, Status: 500})
		require.Equal(t, http.StatusBadGateway, r.Get(rig.ManifestPath("app", "v1")).Status)
		require.Equal(t, "unreachable", healthAfter(r, time.Minute))
		lift()
		require.Equal(t, "ok", healthAfter(r, 30*time.Second))
	})
}

func TestRegistryThatServesNothingAtItsRootStaysHealthy(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		r.Pull("app", "v1", r.Up.AddImage("app", "v1", 100))
		const refusal = `{"errors": [{"code": "MANIFEST_UNKNOWN"}]}`
		r.Up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/manifests/"}, Status: 404, Body: refusal})
		r.Up.Inject(registrytest.Fault{Status: 404, Page: true})
		require.Equal(t, "ok", healthAfter(r, time.Minute))
	})
}

func TestProbesAreFewAndOnlyForAnUpstreamInUse(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		all := registrytest.Match{}
		require.Equal(t, "unused", healthAfter(r, time.Hour))
		require.Zero(t, r.Up.Count(all))

		image := r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", image)
		r.Up.ResetCounts()
		for range 10 {
			time.Sleep(probeInterval / 2)
			r.Pull("app", "v1", image)
		}
		require.Equal(t, 10, r.Up.Count(all), "traffic leaves nothing to probe for")

		r.Up.ResetCounts()
		time.Sleep(10 * time.Minute)
		require.InDelta(t, 40, r.Up.Count(all), 8)
		require.Zero(t, r.Up.Count(registrytest.Match{Path: "/app/"}))
		require.True(t, r.Upstreams.Statuses()[0].Probed)

		time.Sleep(time.Hour)
		r.Up.ResetCounts()
		time.Sleep(time.Hour)
		require.Zero(t, r.Up.Count(all))
		require.False(t, r.Upstreams.Statuses()[0].Probed)
	})
}

func TestProbesObeyRetryAfter(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		r.Up.Inject(registrytest.Fault{Status: 429, RetryAfter: "240", Times: 1})
		require.Equal(t, http.StatusTooManyRequests, r.Get(rig.ManifestPath("app", "v1")).Status)
		r.Up.ResetCounts()
		require.Equal(t, "rate-limited", healthAfter(r, 230*time.Second))
		require.Zero(t, r.Up.Count(registrytest.Match{}))
		require.Equal(t, "ok", healthAfter(r, 30*time.Second))
	})
}

func TestProbeDoesNotClearARejectedLogin(t *testing.T) {
	configure := func(c *upstream.Config) {
		c.ProbeInterval = probeInterval
		c.Upstreams[0].Username = "robot"
		c.Upstreams[0].PasswordFile = rig.File(t, "wrong")
	}
	up := registrytest.Options{Auth: registrytest.Bearer}
	rig.InVirtualTime(t, rig.Options{Upstream: up, Configure: configure}, func(t *testing.T, r *rig.Rig) {
		r.Up.SetAccount("robot", "right", "app")
		require.Equal(t, http.StatusForbidden, r.Get(rig.ManifestPath("app", "v1")).Status)
		r.Up.ResetCounts()
		require.Equal(t, "login-rejected", healthAfter(r, 5*time.Minute))
		require.Zero(t, r.Up.Count(registrytest.Match{Path: "/token"}), "repeated tries could lock the account")
	})
}

func TestProbeDoesNotClearAFailureThatItCannotMeet(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := r.Up.AddBlob("app", 100)
		lift := r.Up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/blobs/"}, Drop: true})
		require.Equal(t, http.StatusBadGateway, r.Get(rig.BlobPath("app", layer.Digest)).Status)
		failed := time.Now()
		require.Equal(t, "unreachable", healthAfter(r, 5*time.Minute))
		require.WithinDuration(t, failed, r.Upstreams.Statuses()[0].Checked, time.Second)
		lift()

		// A proxy asks for a login, and the registry behind it is dead.
		manifests := registrytest.Match{Path: "/manifests/"}
		r.Up.Inject(registrytest.Fault{Match: registrytest.Match{Path: "/manifests/v1"}, Status: 502})
		r.Up.Inject(registrytest.Fault{Match: manifests, Status: 401, Challenge: `Basic realm="proxy"`})
		require.Equal(t, http.StatusBadGateway, r.Get(rig.ManifestPath("app", "v1")).Status)
		require.Equal(t, "unreachable", healthAfter(r, 5*time.Minute))
	})
}

func TestHealthRecoversWhenTrafficEndsWithTheOutage(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := r.Up.AddBlob("app", 100)
		lift := r.Up.Inject(registrytest.Fault{Status: 503})
		for range 10 {
			r.Get(rig.BlobPath("app", layer.Digest))
			time.Sleep(time.Second)
		}
		lift()
		require.Equal(t, "ok", healthAfter(r, 30*time.Second))
	})
}

func TestRateLimitOnAProbeHoldsUpNoPull(t *testing.T) {
	withProbes(t, registrytest.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", image)
		lift := r.Up.Inject(registrytest.Fault{Status: 503})
		r.Get(rig.ManifestPath("app", "v1"))
		lift()
		probed := registrytest.Match{Path: string(oci.DigestOf(nil))}
		r.Up.Inject(registrytest.Fault{Match: probed, Status: 429, RetryAfter: "300"})
		require.Equal(t, "rate-limited", healthAfter(r, 20*time.Second))

		moved := r.Up.AddImage("app", "v1", 100)
		r.Pull("app", "v1", moved)
		require.Equal(t, "ok", healthAfter(r, 0))
	})
}
