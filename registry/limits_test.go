package registry_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
)

func TestRateLimitIsPassedOnAndHoldsBackOnlyWhatWasRefused(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", kib)
		r.Up.Inject(fault{Status: 429, RetryAfter: "60", Times: 1})
		for _, path := range []string{v1, v1, rig.ManifestPath("app", image.Digest)} {
			reply := r.Get(path)
			require.Equal(t, http.StatusTooManyRequests, reply.Status)
			require.Equal(t, "60", reply.Header.Get("Retry-After"))
		}
		require.Equal(t, 1, r.Up.Count(match{}))
		r.PullBlob("app", image.Config)
		r.Pull("other", "v1", r.Up.AddImage("other", "v1", kib))
		time.Sleep(time.Minute)
		r.Pull("app", "v1", image)
	})
}

func TestRetryAfterInEveryForm(t *testing.T) {
	for name, c := range map[string]struct {
		header func() string
		want   string
	}{
		"a Unix time": {func() string { return fmt.Sprint(time.Now().Unix() + 40) }, "40"},
		"a date":      {func() string { return time.Now().Add(40 * time.Second).UTC().Format(http.TimeFormat) }, "40"},
		"a day":       {func() string { return "86400" }, "300"},
		"none":        {func() string { return "" }, "4"}, // After waits of 1 s and 2 s.
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
				r.Up.Inject(fault{Status: 429, RetryAfter: c.header()})
				require.Equal(t, c.want, r.Get(v1).Header.Get("Retry-After"))
			})
		})
	}
}

func TestShortRateLimitIsWaitedOutForAClient(t *testing.T) {
	for name, maxSize := range map[string]int64{"cached": 0, "streamed through": mib} {
		t.Run(name, func(t *testing.T) {
			options := upConfig{Auth: registrytest.Bearer, Quirks: quirks{RequestInterval: time.Second}}
			rig.InVirtualTime(t, rig.Options{Upstream: options, MaxSize: maxSize}, func(_ *testing.T, r *rig.Rig) {
				r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib, 2*mib))
			})
		})
	}
}

func TestSpentQuotaHoldsBackOnlyManifestGets(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Quirks: quirks{Quota: 1}}}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", kib)
		r.Want(r.Get(v1), image.Digest)
		for i := range 20 {
			repo := fmt.Sprint("cold", i)
			r.Up.AddImage(repo, "v1", kib)
			require.Equal(t, http.StatusTooManyRequests, r.Get(rig.ManifestPath(repo, "v1")).Status)
		}
		require.Less(t, r.Up.Count(match{Path: "/cold"}), 6)
		r.Pull("app", "v1", image)
		require.NotContains(t, r.Logs.String(), "stale")
	})
}

func TestCachedTagDoesNotWaitForARateLimit(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1")
		r.Pull("app", "v1", image)
		r.Up.Inject(fault{Status: 429})
		started := time.Now()
		r.Pull("app", "v1", image)
		require.Zero(t, time.Since(started))
	})
}
