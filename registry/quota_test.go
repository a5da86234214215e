package registry_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

// withQuota runs a test against an upstream that allows so many manifest pulls, and has said so.
func withQuota(t *testing.T, quota int, test func(*testing.T, *rig.Rig, *upstream.Origin)) {
	options := rig.Options{Upstream: upConfig{Quirks: quirks{Quota: quota}}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		origin := originOf(t, r)
		_, err := origin.Resolve(t.Context(), addTag(r, "app", "v1"))
		require.NoError(t, err)
		require.Equal(t, quota, origin.Quota().Remaining)
		test(t, r, origin)
	})
}

func originOf(t *testing.T, r *rig.Rig) *upstream.Origin {
	origin, err := r.Upstreams.Origin(rig.Host)
	require.NoError(t, err)
	return origin
}

func addTag(r *rig.Rig, repo, tag string) oci.Reference {
	r.Up.AddImage(repo, tag)
	return oci.Reference{Repo: rig.Repo(repo), Tag: tag}
}

// warmManifests fetches count new manifests of repo side by side, as warming does.
// It returns once each has ended or is waiting.
func warmManifests(ctx context.Context, r *rig.Rig, origin *upstream.Origin, repo string, count int) <-chan error {
	results := make(chan error, count)
	for i := range count {
		ref := addTag(r, repo, fmt.Sprint("tag", i))
		go func() {
			_, err := origin.SparingManifest(ctx, ref)
			results <- err
		}()
	}
	synctest.Wait()
	return results
}

// countKinds waits for all the results, and counts them by kind. Successes have the empty kind.
func countKinds(results <-chan error) map[oci.Kind]int {
	kinds := map[oci.Kind]int{}
	for range cap(results) {
		kinds[oci.KindOf(<-results)]++
	}
	return kinds
}

func TestHungManifestHoldsUpNoOtherWarming(t *testing.T) {
	withQuota(t, 100, func(t *testing.T, r *rig.Rig, origin *upstream.Origin) {
		r.Up.Inject(fault{Hang: true, Times: 1})
		results := warmManifests(t.Context(), r, origin, "app", 10)
		require.Len(t, results, 9)
		for range 9 {
			require.NoError(t, <-results)
		}
	})
}

func TestManyHungManifestsOfOneRepositoryLeaveQuotaToOthers(t *testing.T) {
	withQuota(t, 40, func(t *testing.T, r *rig.Rig, origin *upstream.Origin) {
		lift := r.Up.Inject(fault{Match: match{Path: "/stuck/"}, Hang: true})
		stuck := warmManifests(t.Context(), r, origin, "stuck", 100)
		require.Empty(t, stuck)

		others := warmManifests(t.Context(), r, origin, "other", 10)
		require.Len(t, others, 10)
		require.Equal(t, map[oci.Kind]int{"": 10}, countKinds(others))

		lift()
		require.Equal(t, map[oci.Kind]int{"": 20, oci.RateLimited: 80}, countKinds(stuck))
		require.Equal(t, 30, r.Up.Count(match{Method: http.MethodGet, Path: "/manifests/"}))
		require.Equal(t, 10, origin.Quota().Remaining)
	})
}

func TestPullsInFlightCountAgainstTheQuota(t *testing.T) {
	withQuota(t, 8, func(t *testing.T, r *rig.Rig, origin *upstream.Origin) {
		lift := r.Up.Inject(fault{Hang: true})
		var all []<-chan error
		for i := range 10 {
			all = append(all, warmManifests(t.Context(), r, origin, fmt.Sprint("repo", i), 1))
		}
		require.Equal(t, 6, r.Up.Count(match{Method: http.MethodGet}))

		lift()
		for _, results := range all[:6] {
			require.NoError(t, <-results)
		}
		for _, results := range all[6:] {
			require.ErrorContains(t, <-results, "2 of its 8 pulls left, which are kept for live pulls")
		}
		r.Pull("live", "v1", r.Up.AddImage("live", "v1"))
	})
}

func TestWaitForQuotaEndsWithItsContextOrWithAFailedPull(t *testing.T) {
	withQuota(t, 1, func(t *testing.T, r *rig.Rig, origin *upstream.Origin) {
		lift := r.Up.Inject(fault{Match: match{Path: "/stuck/"}, Hang: true, Status: http.StatusNotFound})
		stuck := warmManifests(t.Context(), r, origin, "stuck", 1)

		ctx, cancel := context.WithCancel(t.Context())
		cancelled := warmManifests(ctx, r, origin, "cancelled", 1)
		waiting := warmManifests(t.Context(), r, origin, "waiting", 1)
		started := time.Now()
		cancel()
		require.ErrorIs(t, <-cancelled, context.Canceled)
		require.Zero(t, time.Since(started))
		require.Empty(t, waiting)

		lift()
		require.Equal(t, oci.NotFound, oci.KindOf(<-stuck))
		require.NoError(t, <-waiting, "the failed pull cost nothing")
	})
}

// heldConn delivers nothing until released is closed.
type heldConn struct {
	net.Conn
	released <-chan struct{}
}

func (c heldConn) Read(p []byte) (int, error) {
	<-c.released
	return c.Conn.Read(p)
}

// holdFirstConnection delays the responses on the mirror's first upstream connection until release is called.
func holdFirstConnection(r *rig.Rig) (release func()) {
	released := make(chan struct{})
	var dials atomic.Int64
	r.Reconfigure(func(c *upstream.Config) {
		dial := c.Dial
		c.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err == nil && dials.Add(1) == 1 {
				conn = heldConn{Conn: conn, released: released}
			}
			return conn, err
		}
	})
	return func() { close(released) }
}

func TestLateResponseDoesNotRaiseTheQuota(t *testing.T) {
	options := rig.Options{Upstream: upConfig{Quirks: quirks{Quota: 8}}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		release := holdFirstConnection(r)
		origin := originOf(t, r)
		late := warmManifests(t.Context(), r, origin, "late", 1) // Its response says 7.
		prompt := warmManifests(t.Context(), r, origin, "prompt", 1)
		require.NoError(t, <-prompt)
		require.Empty(t, late)

		release()
		require.NoError(t, <-late)
		require.Equal(t, 6, origin.Quota().Remaining)
	})
}

func TestRefilledQuotaIsUsedAgain(t *testing.T) {
	withQuota(t, 4, func(t *testing.T, r *rig.Rig, origin *upstream.Origin) {
		results := warmManifests(t.Context(), r, origin, "app", 4)
		require.Equal(t, map[oci.Kind]int{"": 3, oci.RateLimited: 1}, countKinds(results))

		r.Up.Stop()
		r.Up = r.MoreUpstream(upConfig{Listen: r.Up.Host(), Quirks: quirks{Quota: 4}})
		_, err := origin.Resolve(t.Context(), addTag(r, "app", "v1"))
		require.NoError(t, err)
		require.Equal(t, 4, origin.Quota().Remaining)
		require.NoError(t, <-warmManifests(t.Context(), r, origin, "app", 1))
	})
}
