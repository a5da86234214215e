package server

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

type (
	fault = registrytest.Fault
	match = registrytest.Match
)

const mib = 1 << 20

func warming(t *testing.T, args ...string) *stack {
	t.Parallel()
	return newStack(t, registrytest.Options{}, append(args, "--tag-ttl=0s")...).run(t)
}

// restart stops the server, and starts another on the same folder and upstream.
func (s *stack) restart(t testing.TB, args ...string) *stack {
	s.stop()
	kept := []string{"--tag-ttl=0s", "--data-dir=" + s.settings.DataDir, fmt.Sprintf("--max-size=%d", s.settings.MaxSize)}
	return newStackOn(t, s.up, append(kept, args...)...).run(t)
}

func (s *stack) put(t testing.TB, name string, images ...string) {
	t.Helper()
	body := "up.test/" + strings.Join(images, "\nup.test/")
	reply := s.asker.Open(http.MethodPut, api.Prefix+"warmlists/"+name, body).Finish()
	require.Less(t, reply.Status, 300, "%s", reply.Body)
}

func (s *stack) await(t testing.TB, name string) warmers.Status {
	t.Helper()
	return call[warmers.Status](t, s, "GET warmlists/"+name+"?wait=60s", "", http.StatusOK)
}

func (s *stack) now(t testing.TB, name string) warmers.Status {
	return call[warmers.Status](t, s, "GET warmlists/"+name, "", http.StatusOK)
}

func (s *stack) refresh(t testing.TB, name string) warmers.Status {
	t.Helper()
	call[warmers.Status](t, s, "POST warmlists/"+name+"/refresh", "", http.StatusAccepted)
	return s.await(t, name)
}

// outline is a list's state, and then each image's state and verdict.
func outline(status warmers.Status) string {
	parts := []string{string(status.State)}
	for _, image := range status.Images {
		parts = append(parts, fmt.Sprint(image.State, " ", image.Verdict))
	}
	return strings.Join(parts, ", ")
}

// churn pulls more than the cache holds.
func (s *stack) churn() {
	for range s.settings.MaxSize/(mib/2) + 1 {
		s.puller.PullBlob("churn", s.up.AddBlob("churn", mib/2))
	}
}

func (s *stack) stores(b registrytest.Blob) bool {
	_, err := os.Stat(rig.BlobFile(s.settings.DataDir, b.Digest))
	return err == nil
}

func TestPinsSurviveChurnAndRestartsUntilTheListIsDeleted(t *testing.T) {
	s := warming(t, "--max-size=4MiB")
	amd, arm := s.up.AddImage("app", "", mib), s.up.AddPlatformImage("app", "", "linux/arm64", mib)
	index := s.up.AddIndex("app", "v1", amd, arm)
	s.put(t, "base", "app:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	require.False(t, s.stores(arm.Layers[0]))
	s.churn()
	s = s.restart(t)
	s.churn()
	s.up.Stop()
	s = s.restart(t)
	s.puller.Pull("app", "v1", amd)
	s.puller.Pull("app", string(index.Digest), amd)
	require.Equal(t, "ready, warm unreachable", outline(s.await(t, "base")))

	require.NoError(t, s.up.Resume())
	call[struct{}](t, s, "DELETE warmlists/base", "", http.StatusNoContent)
	s = s.restart(t)
	call[api.Problem](t, s, "GET warmlists/base", "", http.StatusNotFound)
	s.churn()
	require.False(t, s.stores(amd.Layers[0]))
}

func TestDeadDigestShowsAtOnceAndHoldsUpNothing(t *testing.T) {
	s := warming(t)
	var images []string
	for i := range 30 {
		s.up.AddImage("slow", fmt.Sprint(i), mib/8)
		images = append(images, fmt.Sprint("slow:", i))
	}
	release := s.up.Inject(fault{Match: match{Path: "/slow/blobs/"}, StallAt: 10_000})
	s.put(t, "base", append(images, "z@"+string(oci.DigestOf(nil)))...)
	rig.Eventually(t, "every verdict shows, with no layer complete", func() bool {
		return outline(s.now(t, "base")) == "warming"+strings.Repeat(", warming ok", 30)+", failed manifest-unknown"
	})
	release()
	require.Equal(t, "failed"+strings.Repeat(", warm ok", 30)+", failed manifest-unknown", outline(s.await(t, "base")))
	require.Equal(t, 1.0, s.metric("larder_warmlist_state", `state="failed"`, `list="base"`))
	require.Equal(t, 30.0, s.metric("larder_warmlist_images", `state="warm"`))
	requireMetricsInManual(t, s)
}

func TestImageDeletedUpstreamIsFlaggedAndStillServed(t *testing.T) {
	s := warming(t)
	image, pulled := s.up.AddImage("app", "v1", 100), s.up.AddImage("pulled", "", 100)
	s.puller.Pull("pulled", string(pulled.Digest), pulled)
	s.up.Delete("pulled", string(pulled.Digest))
	body := "up.test/app:v1\nup.test/pulled@" + string(pulled.Digest)
	call[warmers.Status](t, s, "PUT warmlists/base?refresh=1s", body, http.StatusCreated)
	require.Equal(t, "ready, warm ok, warm manifest-unknown", outline(s.await(t, "base")))
	s.up.Delete("app", string(image.Digest))
	rig.Eventually(t, "a periodic refresh notices", func() bool {
		status := s.now(t, "base")
		require.Equal(t, warmers.Ready, status.State)
		return status.Images[0].Verdict == preflight.ManifestUnknown
	})
	s.puller.Pull("app", "v1", image)
	problem := s.metric("larder_warmlist_image_problem", `reference="up.test/app:v1"`, `verdict="manifest-unknown"`)
	require.Equal(t, 1.0, problem)
}

func TestMovedTagAlwaysPullsOffline(t *testing.T) {
	s := warming(t, "--max-size=4MiB")
	old := s.up.AddImage("app", "v1", mib)
	s.put(t, "base", "app:v1")
	s.await(t, "base")
	moved := s.up.AddImage("app", "v1", mib)
	heal := s.up.Inject(fault{Match: match{Method: http.MethodGet, Path: string(moved.Layers[0].Digest)}, Status: 500})
	status := s.refresh(t, "base")
	require.Equal(t, "ready, warm unreachable", outline(status))
	require.Equal(t, moved.Digest, status.Images[0].Digest)
	require.Equal(t, old.Digest, status.Images[0].HeldDigest)
	s.puller.Want(s.puller.Get(rig.ManifestPath("app", "v1")), moved.Digest)
	s.churn()
	s.up.Stop()
	s.puller.Pull("app", "v1", old)

	heal()
	require.NoError(t, s.up.Resume())
	require.Equal(t, "ready, warm ok", outline(s.refresh(t, "base")))
	s.churn()
	require.False(t, s.stores(old.Layers[0]))
	s.up.Stop()
	s.puller.Pull("app", "v1", moved)
}

func TestDroppedImageHasGraceUntilSpaceRunsOut(t *testing.T) {
	s := warming(t, "--max-size=4MiB")
	v1, _, _ := s.up.AddImage("app", "v1", mib), s.up.AddImage("app", "v2", mib), s.up.AddImage("app", "v3", 2*mib)
	for _, tag := range []string{"v1", "v2"} {
		s.put(t, "base", "app:"+tag)
		s.await(t, "base")
	}
	s = s.restart(t)
	s.churn()
	s.up.Delete("app", "v1")
	s.puller.Pull("app", "v1", v1)
	s.put(t, "base", "app:v2", "app:v3")
	require.Equal(t, "ready, warm ok, warm ok", outline(s.await(t, "base")))
	require.False(t, s.stores(v1.Layers[0]))
}

func TestListThatCannotFitSaysByHowMuch(t *testing.T) {
	s := warming(t, "--max-size=4MiB")
	for _, tag := range []string{"a", "b", "c"} {
		s.up.AddImage("app", tag, mib, mib/2)
	}
	s.put(t, "base", "app:a", "app:b", "app:c")
	status := s.await(t, "base")
	require.Equal(t, warmers.Failed, status.State)
	require.Equal(t, 2, strings.Count(outline(status), "warm ok"))
	require.Contains(t, outline(status), "failed no-space")
	require.InDelta(t, 1.5*mib, status.BytesNeeded, 10_000)
	require.InDelta(t, 0.8*mib, status.BytesFree, 0.1*mib)
	require.Contains(t, status.Detail, "1.5 MiB")
}

func TestLivePullAndWarmPassShareOneDownload(t *testing.T) {
	s := warming(t)
	image := s.up.AddImage("app", "v1", mib/4) // A larger one may come in ranges on a busy machine.
	layer := image.Layers[0]
	release := s.up.Inject(fault{Match: match{Path: string(layer.Digest)}, StallAt: 1000})
	s.put(t, "base", "app:v1")
	rig.Eventually(t, "the download runs", func() bool { return s.up.BytesSent(match{Path: string(layer.Digest)}) > 0 })
	live := s.puller.Open(http.MethodGet, rig.BlobPath("app", layer.Digest), "").Take(500)
	release()
	s.puller.Want(live.Finish(), layer.Digest)
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	s.puller.Pull("app", "v1", image) // Only now is the tag on record, so that a HEAD is enough.
	needed := layer.Size + image.Config.Size + int64(len(image.Body))
	require.Equal(t, needed, s.up.BytesSent(match{}))

	s.up.ResetCounts()
	require.Equal(t, "ready, warm ok", outline(s.refresh(t, "base")))
	require.Zero(t, s.up.Count(match{Method: http.MethodGet}), "a refresh of an unchanged list")
	require.Equal(t, 1, s.up.Count(match{Path: string(layer.Digest)}))
}

func TestWarmingLeavesConnectionsToLivePulls(t *testing.T) {
	s := warming(t)
	var images []string
	for i := range 30 {
		s.up.AddImage("slow", fmt.Sprint(i), 20_000, 20_000, 20_000)
		images = append(images, fmt.Sprint("slow:", i))
	}
	s.up.Inject(fault{Match: match{Path: "/slow/blobs/"}, StallAt: 10_000})
	for i := range 3 {
		s.put(t, fmt.Sprint("list", i), images[i*10:][:10]...)
	}
	rig.Eventually(t, "warming has all that it may take", func() bool {
		return len(rig.Partials(s.settings.DataDir)) >= 16
	})
	s.puller.Pull("app", "v1", s.up.AddImage("app", "v1", mib))
	rig.Eventually(t, "it has taken no more", func() bool { return len(rig.Partials(s.settings.DataDir)) == 16 })
}

func TestEditDuringAPassIsNotLost(t *testing.T) {
	s := warming(t)
	stuck := s.up.AddImage("app", "stuck", mib)
	s.up.AddImage("app", "next", 100)
	s.up.Inject(fault{Match: match{Path: string(stuck.Layers[0].Digest)}, StallAt: 1000})
	s.put(t, "base", "app:stuck")
	waiter := make(chan warmers.Status)
	go func() { waiter <- s.await(t, "base") }()
	rig.Eventually(t, "the pass runs", func() bool { return s.now(t, "base").Images[0].Size > 0 })
	s.put(t, "base", "app:next")
	status := <-waiter
	require.Equal(t, "ready, warm ok", outline(status))
	require.Equal(t, "up.test/app:next", status.Images[0].Reference)
}

func TestPassingFailuresAreRetried(t *testing.T) {
	for name, f := range map[string]fault{
		"server errors": {Status: 503, Times: 4}, "a short rate limit": {Status: 429, RetryAfter: "1", Times: 1},
		"a flipped byte": {CorruptAt: 500_000, Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := warming(t)
			s.up.AddImage("app", "v1", mib)
			s.up.Inject(f)
			s.put(t, "base", "app:v1")
			require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
		})
	}
	t.Run("after the pass", func(t *testing.T) {
		s := warming(t)
		s.put(t, "base", "app:v1")
		require.Equal(t, "failed, failed manifest-unknown", outline(s.await(t, "base")))
		s.up.AddImage("app", "v1", 100)
		rig.Eventually(t, "the list recovers by itself", func() bool {
			return outline(s.now(t, "base")) == "ready, warm ok"
		})
	})
}

func TestWarmingLeavesQuotaToLivePulls(t *testing.T) {
	t.Parallel()
	s := newStack(t, registrytest.Options{Quirks: registrytest.Quirks{Quota: 8}}).run(t)
	var images []string
	for i := range 10 {
		s.up.AddImage("app", fmt.Sprint(i), 100)
		images = append(images, fmt.Sprint("app:", i))
	}
	s.put(t, "base", images...)
	got := outline(s.await(t, "base"))
	require.Equal(t, []int{6, 4}, []int{strings.Count(got, "warm ok"), strings.Count(got, "failed rate-limited")})
	s.puller.Pull("live", "v1", s.up.AddImage("live", "v1", 100))
	require.Equal(t, 1, call[api.ServerStatus](t, s, "GET status", "", http.StatusOK).Upstreams[0].Quota.Remaining)
}

func TestEditsAreGuarded(t *testing.T) {
	s := warming(t)
	const put = "PUT warmlists/base"
	call[api.Problem](t, s, put, "up.test/a", http.StatusPreconditionFailed, "If-Match", "*")
	call[warmers.Status](t, s, put, "up.test/a", http.StatusCreated, "If-None-Match", "*")
	call[api.Problem](t, s, put, "up.test/b", http.StatusPreconditionFailed, "If-None-Match", "*")
	require.EqualValues(t, 1, call[warmers.Status](t, s, put, "up.test/a", http.StatusOK).Revision)
	first := s.asker.Get(api.Prefix + "warmlists/base").Header.Get("ETag")
	call[warmers.Status](t, s, put, "up.test/b", http.StatusOK, "If-Match", first)
	call[api.Problem](t, s, put, "up.test/c", http.StatusPreconditionFailed, "If-Match", first)
	call[api.Problem](t, s, "DELETE warmlists/base", "", http.StatusPreconditionFailed, "If-Match", first)
	malformed := call[api.Problem](t, s, put, "up.test/c\nup.test/Oops", http.StatusUnprocessableEntity)
	require.Contains(t, malformed.Detail, `line 2: "up.test/Oops"`)
	call[api.Problem](t, s, put+"?refresh=soon", "up.test/c", http.StatusBadRequest)
	call[api.Problem](t, s, "PUT warmlists/-x", "up.test/c", http.StatusBadRequest)
	all := call[api.Lists](t, s, "GET warmlists", "", http.StatusOK)
	require.Equal(t, "up.test/b:latest", all.WarmLists[0].Images[0].Reference)

	call[struct{}](t, s, "DELETE warmlists/base", "", http.StatusNoContent)
	s = s.restart(t)
	madeAgain := call[warmers.Status](t, s, put, `{"images": []}`, http.StatusCreated)
	require.EqualValues(t, 4, madeAgain.Revision, "an old ETag must not fit again")
	require.Equal(t, "3.0.3", call[struct{ OpenAPI string }](t, s, "GET openapi.json", "", http.StatusOK).OpenAPI)
}

func TestCacheIsListedPurgedAndVerified(t *testing.T) {
	s := warming(t)
	shared := s.up.AddBlob("app", 1000)
	one := s.up.PutImage("app", "one", "linux/amd64", shared, s.up.AddBlob("app", 1000))
	two, listed := s.up.PutImage("other", "two", "linux/amd64", shared), s.up.AddImage("listed", "v1", 1000)
	s.puller.Pull("app", "one", one)
	s.puller.Pull("other", "two", two)
	s.up.AddImage("partial", "v1", 1000)
	s.puller.Get(rig.ManifestPath("partial", "v1"))
	s.put(t, "base", "listed:v1")
	s.await(t, "base")
	before := call[api.CachedImages](t, s, "GET cache/images", "", http.StatusOK)
	var got []string
	for _, image := range before.Images {
		got = append(got, fmt.Sprint(image.Reference, " ", image.Whole, " ", image.Pinned))
	}
	require.Equal(t, []string{
		"up.test/app:one true false",
		"up.test/listed:v1 true true",
		"up.test/other:two true false",
		"up.test/partial:v1 false false",
	}, got)
	require.Equal(t, 2000+one.Config.Size+int64(len(one.Body)), before.Images[0].Size)
	require.Equal(t, before, call[api.CachedImages](t, s, "GET cache/images", "", http.StatusOK), "looking is not a use")

	call[api.Problem](t, s, "DELETE cache/images?reference=up.test/listed:v1", "", http.StatusConflict)
	purged := call[api.Purged](t, s, "DELETE cache/images?reference=up.test/app:one", "", http.StatusOK)
	require.Equal(t, before.Images[0].Size-1000, purged.Freed)
	call[api.Problem](t, s, "DELETE cache/images?reference=up.test/app:one", "", http.StatusNotFound)

	require.NoError(t, os.WriteFile(rig.BlobFile(s.settings.DataDir, listed.Layers[0].Digest), make([]byte, 1000), 0o600))
	verified := call[storage.Verification](t, s, "POST cache/verify", "", http.StatusOK)
	require.Equal(t, []oci.Digest{listed.Layers[0].Digest}, verified.Damaged)
	require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
	s.up.Stop()
	s.puller.Pull("listed", "v1", listed)
	s.puller.Pull("other", "two", two)
	require.Equal(t, http.StatusBadGateway, s.puller.Get(rig.ManifestPath("app", one.Digest)).Status)
}

func TestImagesAndReferrersCrossAnAirGap(t *testing.T) {
	s := warming(t)
	amd := s.up.AddImage("app", "", 100_000)
	index := s.up.AddIndex("app", "v1", amd, s.up.AddPlatformImage("app", "", "linux/arm64", 100))
	twin := s.up.PutImage("twin", "", "linux/amd64", amd.Layers...)
	attestation := s.up.AddArtifact("app", "", "application/attestation", &index)
	signature := s.up.AddArtifact("app", oci.FallbackTag(amd.Digest)+".sig", "application/signature", nil)
	body := "up.test/app:v1\nup.test/twin@" + string(twin.Digest)
	call[warmers.Status](t, s, "PUT warmlists/base?referrers=true", body, http.StatusCreated)
	require.Equal(t, "ready, warm ok, warm ok", outline(s.await(t, "base")))
	archive := string(s.asker.Get(api.Prefix + "warmlists/base/export").Body)

	s.up.ResetCounts()
	far := newStackOn(t, s.up, "--offline").run(t)
	layer := string(amd.Layers[0].Bytes())
	for says, damaged := range map[string]string{
		"hash to":        strings.Replace(archive, layer, "?"+layer[1:], 1),
		"unexpected EOF": archive[:strings.Index(archive, layer)+500],
		"not a tar":      "hello",
	} {
		refusal := call[api.Problem](t, far, "POST warmlists/base/import", damaged, http.StatusBadRequest)
		require.Contains(t, refusal.Detail, says)
		call[api.Problem](t, far, "GET warmlists/base", "", http.StatusNotFound)
		require.Zero(t, far.metric("larder_store_pinned_bytes"))
	}
	call[warmers.Status](t, far, "POST warmlists/base/import", archive, http.StatusOK)
	require.Equal(t, "ready, warm unreachable, warm unreachable", outline(far.await(t, "base")))
	far = far.restart(t, "--offline")
	far.puller.Pull("twin", string(twin.Digest), twin)
	far.puller.Pull("app", "v1", amd)
	referrers := far.puller.Get("/v2/app/referrers/" + string(index.Digest))
	require.Contains(t, string(referrers.Body), string(attestation.Digest))
	far.puller.Pull("app", string(attestation.Digest), attestation)
	far.puller.Pull("app", oci.FallbackTag(amd.Digest)+".sig", signature)
	require.Zero(t, s.up.Count(match{}))
}

func TestListsThatShareATagStayTruthful(t *testing.T) {
	s := warming(t)
	push := func() (amd, arm registrytest.Image) {
		amd, arm = s.up.AddImage("app", "", 100), s.up.AddPlatformImage("app", "", "linux/arm64", 100)
		s.up.AddIndex("app", "v1", amd, arm)
		return amd, arm
	}
	push()
	call[warmers.Status](t, s, "PUT warmlists/arm?platform=linux/arm64", "up.test/app:v1", http.StatusCreated)
	s.await(t, "arm")
	_, arm := push()
	heal := s.up.Inject(fault{Match: match{Path: string(arm.Layers[0].Digest)}, Status: 404})
	s.put(t, "amd", "app:v1")
	require.Equal(t, "ready, warm ok", outline(s.await(t, "amd")))
	rig.Eventually(t, "the other list sees that its tag has moved on", func() bool {
		return outline(s.now(t, "arm")) == "failed, failed blob-missing"
	})
	heal()
	rig.Eventually(t, "it has caught up", func() bool { return s.now(t, "arm").State == warmers.Ready })
	s.up.Stop()
	s.puller.Pull("app", "v1", arm)
}

func TestLostFileIsNoticedAtOnce(t *testing.T) {
	s := warming(t)
	image := s.up.AddImage("app", "v1", 100)
	s.put(t, "base", "app:v1")
	s.await(t, "base")
	require.NoError(t, os.Remove(rig.BlobFile(s.settings.DataDir, image.Layers[0].Digest)))
	s.up.Stop()
	s.puller.Get(rig.BlobPath("app", image.Layers[0].Digest))
	rig.Eventually(t, "the list fails", func() bool { return s.now(t, "base").State == warmers.Failed })
	require.NoError(t, s.up.Resume())
	rig.Eventually(t, "it is repaired", func() bool { return s.now(t, "base").State == warmers.Ready })
}

func TestSlowImageDoesNotHoldUpAnothersRetry(t *testing.T) {
	s := warming(t)
	s.up.Inject(fault{Match: match{Path: string(s.up.AddImage("slow", "v1", mib).Layers[0].Digest)}, StallAt: 1000})
	s.put(t, "base", "late:v1", "slow:v1")
	rig.Eventually(t, "one fails", func() bool { return s.now(t, "base").Images[0].State == warmers.Failed })
	s.up.AddImage("late", "v1", 100)
	rig.Eventually(t, "it recovers", func() bool { return outline(s.now(t, "base")) == "warming, warm ok, warming ok" })
}

func TestDroppedPlatformAndVanishedSignatureStay(t *testing.T) {
	s := warming(t, "--max-size=2MiB")
	arm := s.up.AddPlatformImage("app", "", "linux/arm64", 100)
	index := s.up.AddIndex("app", "v1", s.up.AddImage("app", "", 100), arm)
	tag := oci.FallbackTag(index.Digest) + ".sig"
	signature := s.up.AddArtifact("app", tag, "application/signature", nil)
	call[warmers.Status](t, s, "PUT warmlists/base?platform=all", "up.test/app:v1", http.StatusCreated)
	s.await(t, "base")
	call[warmers.Status](t, s, "PUT warmlists/base?referrers=true", "up.test/app:v1", http.StatusOK)
	s.await(t, "base")
	s.up.Delete("app", tag)
	require.Contains(t, s.refresh(t, "base").Images[0].Warnings[0], "gone upstream")
	s.churn()
	s.up.Stop()
	s.puller.Pull("app", "v1", arm)
	s.puller.Pull("app", tag, signature)
}

func TestSignatureTagIsWarmedWhateverTheReferrersRouteAnswers(t *testing.T) {
	for name, f := range map[string]fault{
		"a web page": {Status: 200, Body: "<html>Sign in</html>"},
		"a failure":  {Status: 500},
	} {
		t.Run(name, func(t *testing.T) {
			s := warming(t)
			tag := oci.FallbackTag(s.up.AddImage("app", "v1", 100).Digest) + ".sig"
			signature := s.up.AddArtifact("app", tag, "application/signature", nil)
			f.Path = "/referrers/"
			s.up.Inject(f)
			call[warmers.Status](t, s, "PUT warmlists/base?referrers=true", "up.test/app:v1", http.StatusCreated)
			require.Equal(t, "ready, warm ok", outline(s.await(t, "base")))
			s.up.Stop()
			s.puller.Pull("app", tag, signature)
		})
	}
}

func TestListsPastTheSizeLimitAreRefusedAndTheirRoomComesBack(t *testing.T) {
	s := warming(t, "--max-size=3MiB", "--offline")
	var body strings.Builder
	for i := range 800 {
		fmt.Fprintf(&body, "up.test/app@sha256:%064d\n", i)
	}
	put := func(i int) *rig.Reply {
		return s.asker.Open(http.MethodPut, fmt.Sprint(api.Prefix, "warmlists/list", i), body.String()).Finish()
	}
	stored := 0
	for stored < 100 && put(stored).Status == http.StatusCreated {
		stored++
	}
	require.Equal(t, http.StatusInsufficientStorage, put(stored).Status)
	require.LessOrEqual(t, rig.FolderSize(s.settings.DataDir), int64(3*mib))

	for i := range stored {
		call[struct{}](t, s, fmt.Sprint("DELETE warmlists/list", i), "", http.StatusNoContent)
	}
	for i := range stored {
		require.Equal(t, http.StatusCreated, put(i).Status)
	}
}

func TestIdenticalPutKeepsItsRevisionAcrossARestart(t *testing.T) {
	s := warming(t)
	const body = `{"images": ["up.test/app:v1"], "platforms": []}`
	call[warmers.Status](t, s, "PUT warmlists/base", body, http.StatusCreated)
	s = s.restart(t)
	require.EqualValues(t, 1, call[warmers.Status](t, s, "PUT warmlists/base", body, http.StatusOK).Revision)
}
