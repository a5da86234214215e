package registry_test

import (
	"cmp"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// getWithRetries asks again after a pause, as a kubelet does.
func getWithRetries(t *testing.T, r *rig.Rig, path string, want oci.Digest) {
	t.Helper()
	var reply *rig.Reply
	for range 8 {
		started := time.Now()
		reply = r.Open(http.MethodGet, path, "")
		require.LessOrEqual(t, time.Since(started), mirror.AnswerWithin)
		if reply.Finish().Status == http.StatusOK {
			break
		}
		time.Sleep(10 * time.Second)
	}
	r.Want(reply, want)
}

func TestSlowUpstreamPullsOnARetry(t *testing.T) {
	for _, latency := range []time.Duration{8 * time.Second, 14 * time.Second, 25 * time.Second} {
		t.Run(latency.String(), func(t *testing.T) {
			options := rig.Options{Upstream: upConfig{Auth: registrytest.Bearer, Latency: latency, TokenLife: time.Hour}}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				image := r.Up.AddImage("app", "v1", kib, 12*mib)
				getWithRetries(t, r, v1, image.Digest)
				for _, blob := range append(image.Layers, image.Config) {
					getWithRetries(t, r, rig.BlobPath("app", blob.Digest), blob.Digest)
				}
			})
		})
	}
}

func TestOversizeLayerPullsFromASlowUpstream(t *testing.T) {
	options := rig.Options{MaxSize: mib, Upstream: upConfig{Latency: 8 * time.Second}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		blob := r.Up.AddBlob("app", 2*mib)
		r.PullBlob("app", blob)
		require.Equal(t, blob.Bytes()[10:20], open(r, blob, "Range", "bytes=10-19").Finish().Body)
	})
}

func TestHungUpstreamKeepsNobodyWaitingAndIsSoonUsedAgain(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1", kib)
		r.Up.Inject(fault{Hang: true, Times: 4}) // The request and three pings are never answered.
		require.Equal(t, http.StatusGatewayTimeout, r.Head(v1).Status)
		for range 8 {
			time.Sleep(time.Second)
			started := time.Now()
			require.Equal(t, http.StatusGatewayTimeout, r.Head(v1).Status)
			require.Zero(t, time.Since(started))
		}
		time.Sleep(time.Second)
		r.Head(v1) // It sets off the fourth ping.
		time.Sleep(time.Second)
		r.Pull("app", "v1", image)
	})
}

func TestHungRepositoryMakesNoOtherTagStale(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Latency: 50 * time.Millisecond}}, func(_ *testing.T, r *rig.Rig) {
		stuck := r.Up.AddImage("stuck", "v1")
		r.Pull("stuck", "v1", stuck)
		r.Pull("app", "v1", r.Up.AddImage("app", "v1"))
		r.Up.Inject(fault{Match: match{Path: "/stuck/"}, Hang: true})
		r.Pull("stuck", "v1", stuck)
		moved := r.Up.AddImage("app", "v1", kib)
		r.Want(r.Get(v1), moved.Digest)
	})
}

func TestTricklingResponseIsReplacedAndLogged(t *testing.T) {
	for name, c := range map[string]struct {
		options rig.Options
		size    int64
		trickle fault
	}{
		"from the start":      {size: mib},
		"in the middle":       {size: mib, trickle: fault{TrickleAt: 500 * kib}},
		"three times":         {size: mib, trickle: fault{Times: 3}},
		"one range of many":   {size: 12 * mib, trickle: fault{TrickleAt: 9 * mib}},
		"with no Range":       {size: mib, options: rig.Options{Upstream: upConfig{Quirks: quirks{UnknownLength: true}}}},
		"streamed through":    {size: 2 * mib, options: rig.Options{MaxSize: mib}, trickle: fault{TrickleAt: mib}},
		"a kilobyte a second": {size: mib, trickle: fault{Trickle: time.Millisecond}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, c.options, func(t *testing.T, r *rig.Rig) {
				blob := r.Up.AddBlob("app", c.size)
				c.trickle.Trickle, c.trickle.Times = cmp.Or(c.trickle.Trickle, 3*time.Second), cmp.Or(c.trickle.Times, 1)
				r.Up.Inject(c.trickle)
				started := time.Now()
				r.PullBlob("app", blob)
				require.Less(t, time.Since(started), time.Duration(c.trickle.Times)*15*time.Second)
				require.Regexp(t, "WARN.*"+string(blob.Digest)+".*far too slow", r.Logs.String())
			})
		})
	}
}

func TestTricklingManifestIsAskedForAgain(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(_ *testing.T, r *rig.Rig) {
		image := r.Up.AddImage("app", "v1")
		r.Up.Inject(fault{Trickle: 3 * time.Second, Times: 1})
		r.Pull("app", "v1", image)
	})
}

func TestLinkThatIsSimplySlowIsNeverGivenUp(t *testing.T) {
	for name, q := range map[string]quirks{"with Range": {}, "without": {UnknownLength: true}} {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{Upstream: upConfig{Quirks: q}}, func(t *testing.T, r *rig.Rig) {
				blob := r.Up.AddBlob("app", 4*kib)
				r.Up.Inject(fault{Trickle: time.Second})
				r.HTTP.Timeout = 24 * time.Hour
				r.PullBlob("app", blob)
				require.LessOrEqual(t, r.Up.Count(gets(blob)), 11)
			})
		})
	}
}
