package registry_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

// downloadFailures are the ways in which an upstream can fail a download once it has its first kibibyte.
var downloadFailures = map[string]func(*registrytest.Upstream){
	"stalls":   func(u *registrytest.Upstream) { u.Inject(fault{StallAt: 100 * kib}) },
	"trickles": func(u *registrytest.Upstream) { u.Inject(fault{Trickle: time.Second}) },
	"dies":     (*registrytest.Upstream).Stop,
	"hangs": func(u *registrytest.Upstream) {
		u.Inject(fault{CutAt: 100 * kib})
		u.Inject(fault{Hang: true})
	},
	"is rate-limited": func(u *registrytest.Upstream) {
		u.Inject(fault{CutAt: 100 * kib})
		u.Inject(fault{Status: 429, RetryAfter: "200"})
	},
}

// withFailingDownload runs a test while the rig's upstream is failing to send a layer that healthy.test has too.
func withFailingDownload(t *testing.T, test func(t *testing.T, r *rig.Rig, layer registrytest.Blob, first *rig.Reply)) {
	for name, fail := range downloadFailures {
		t.Run(name, func(t *testing.T) {
			rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
				healthy := r.MoreUpstream(upConfig{})
				r.Reconfigure(func(c *upstream.Config) {
					c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: "healthy.test", URL: healthy.URL})
				})
				layer := healthy.PutBlob("app", r.Up.AddBlob("app", mib))
				release := r.Up.Inject(fault{StallAt: kib})
				first := open(r, layer).Take(kib)
				fail(r.Up)
				release()
				time.Sleep(time.Second)
				test(t, r, layer, first)
			})
		})
	}
}

func TestDownloadGoesOnFromAnotherUpstreamThatHasTheLayer(t *testing.T) {
	withFailingDownload(t, func(t *testing.T, r *rig.Rig, layer registrytest.Blob, first *rig.Reply) {
		started := time.Now()
		r.Want(r.Get(rig.BlobPath("healthy.test/app", layer.Digest)), layer.Digest)
		require.Less(t, time.Since(started), 10*time.Second)
		r.Want(first.Finish(), layer.Digest)
		require.Equal(t, layer.Size, r.Upstreams.Fetched(), "it was resumed, and shared")
	})
}

type bufferSink struct{ bytes.Buffer }

func (*bufferSink) Flush() {}

func TestPrivateClientGoesOnByItselfAndFeedsNoOtherDownload(t *testing.T) {
	withFailingDownload(t, func(t *testing.T, r *rig.Rig, layer registrytest.Blob, _ *rig.Reply) {
		repo, err := r.Mirror.Repo(oci.Repo{Host: "healthy.test", Name: "app"})
		require.NoError(t, err)
		started := time.Now()
		blob, err := repo.As(upstream.Credential{Username: "owner", Password: "pw"}).Blob(t.Context(), layer.Digest)
		require.NoError(t, err)
		defer blob.Close()
		send, err := blob.Prepare(t.Context(), mirror.Span{End: mirror.ToEnd})
		require.NoError(t, err)
		var got bufferSink
		require.NoError(t, send(&got))
		require.Equal(t, layer.Digest, oci.DigestOf(got.Bytes()))
		require.Less(t, time.Since(started), 10*time.Second)

		time.Sleep(time.Minute)
		require.NoFileExists(t, rig.BlobFile(r.Dir, layer.Digest))
	})
}

func TestQueuedRequestGetsNoRightToAPrivateDownload(t *testing.T) {
	options := upConfig{Auth: registrytest.Bearer, ConnBandwidth: 32 * kib}
	rig.InVirtualTime(t, rig.Options{Upstream: options}, func(t *testing.T, r *rig.Rig) {
		r.Up.SetAccount("owner", "pw", "secret")
		secret := r.Up.AddBlob("secret", mib)
		var clients sync.WaitGroup
		for range 60 {
			blob := r.Up.AddBlob("app", mib)
			clients.Go(func() { r.PullBlob("app", blob) })
		}
		time.Sleep(time.Second)
		clients.Go(func() { assert.Equal(t, http.StatusNotFound, open(r, secret).Finish().Status) })
		time.Sleep(time.Second)
		repo, err := r.Mirror.Repo(rig.Repo("secret"))
		require.NoError(t, err)
		blob, err := repo.As(upstream.Credential{Username: "owner", Password: "pw"}).Blob(t.Context(), secret.Digest)
		require.NoError(t, err)
		blob.Close()
		clients.Wait()
		require.Equal(t, http.StatusNotFound, open(r, secret).Finish().Status)
	})
}

func TestPrivateFetchDoesNotWaitForEverOnAnothersDownload(t *testing.T) {
	withFailingDownload(t, func(t *testing.T, r *rig.Rig, layer registrytest.Blob, _ *rig.Reply) {
		repo, err := r.Mirror.Repo(oci.Repo{Host: "healthy.test", Name: "app"})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		err = repo.As(upstream.Credential{Username: "owner", Password: "pw"}).Fetch(ctx, layer.Digest, func(int64) {})
		if err != nil {
			require.ErrorContains(t, err, "another repository's download")
		}
	})
}

func TestHealthyRepositoryIsServedAmongManyThatStall(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		layer := r.Up.AddBlob("app", mib)
		r.Up.Inject(fault{Match: match{Path: "/stalled"}, StallAt: kib})
		for i := range 5 {
			repo := fmt.Sprint("stalled", i)
			r.Open(http.MethodGet, rig.BlobPath(repo, r.Up.PutBlob(repo, layer).Digest), "")
		}
		started := time.Now()
		r.PullBlob("app", layer)
		require.Less(t, time.Since(started), 10*time.Second)
	})
}
