package reconcile_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/warmtest"
)

type (
	fault = registrytest.Fault
	match = registrytest.Match
)

var (
	tagChecks = match{Method: http.MethodHead, Path: "/manifests/v1"}
	outage    = fault{Status: http.StatusServiceUnavailable}
)

func run(t *testing.T, test func(*testing.T, *warmtest.Warmer)) {
	warmtest.Run(t, rig.Options{}, warmers.Config{TagTTL: 30 * time.Second, Grace: time.Hour}, test)
}

func addImages(w *warmtest.Warmer, count int) (names []string) {
	for i := range count {
		repo := fmt.Sprintf("app%03d", i)
		w.Rig.Up.AddImage(repo, "v1", 10, 10, 10)
		names = append(names, repo+":v1")
	}
	return names
}

func TestAddingOneImageCostsOneImage(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		names := addImages(w, 51)
		w.Warm("base", warmtest.Spec(names[:50]...))
		time.Sleep(5 * time.Minute)
		w.Rig.Up.ResetCounts()

		release := w.Rig.Up.Inject(fault{Hang: true})
		status := w.Send("base", warmtest.Spec(names...))
		require.Equal(t, "warming"+strings.Repeat(", warm ok", 50)+", warming", warmtest.Outline(status))
		release()
		require.Equal(t, warmers.Ready, w.Await("base").State)
		require.Equal(t, w.Rig.Up.Count(match{Path: "/app050/"}), w.Rig.Up.Count(match{Path: "/app"}))

		w.Rig.Up.ResetCounts()
		require.Equal(t, warmers.Ready, w.Send("base", warmtest.Spec(names[1:]...)).State)
		synctest.Wait()
		require.Zero(t, w.Rig.Up.Count(match{}))
	})
}

func TestImageInManyListsIsCheckedOnceForEachRefresh(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		image := w.Rig.Up.AddImage("app", "v1", 100)
		for i := range 100 {
			w.Warm(fmt.Sprint("list", i), warmtest.Spec("app:v1"))
		}
		require.Equal(t, 1, w.Rig.Up.Count(tagChecks))
		time.Sleep(time.Hour + time.Minute)
		require.Equal(t, 1+4, w.Rig.Up.Count(tagChecks))

		require.NoError(t, w.Refresh(warmtest.Key("list7")))
		require.Equal(t, "ready, warm ok", w.Now("list8"), "another list's refresh")
		w.Await("list7")
		require.Equal(t, 1+4+1, w.Rig.Up.Count(tagChecks))

		w.Restart()
		w.Await("list99")
		require.Equal(t, 1+4+1+1, w.Rig.Up.Count(tagChecks))

		for i := range 99 {
			require.NoError(t, w.Delete(warmtest.Key(fmt.Sprint("list", i)), nil))
		}
		require.True(t, w.Rig.Store.Pinned(image.Digest))
		require.NoError(t, w.Delete(warmtest.Key("list99"), nil))
		require.False(t, w.Rig.Store.Pinned(image.Digest))
		time.Sleep(time.Hour)
		require.Equal(t, 1+4+1+1, w.Rig.Up.Count(tagChecks))
	})
}

func TestShortestRefreshOfAnImagesListsCounts(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		w.Rig.Up.AddImage("app", "v1", 100)
		w.Warm("slow", warmtest.Spec("app:v1"))
		quick := warmtest.Spec("app:v1")
		quick.Refresh = "1m"
		w.Warm("quick", quick)
		time.Sleep(10*time.Minute + time.Second)
		require.Equal(t, 1+10, w.Rig.Up.Count(tagChecks))
	})
}

func TestNewListDoesNotRelyOnAnOldCheck(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		w.Rig.Up.AddImage("app", "v1", 100)
		w.Warm("old", warmtest.Spec("app:v1"))
		moved := w.Rig.Up.AddImage("app", "v1", 100)
		time.Sleep(time.Minute)
		w.Warm("new", warmtest.Spec("app:v1"))
		for _, list := range []string{"old", "new"} {
			require.Equal(t, moved.Digest, w.Await(list).Images[0].HeldDigest)
		}
	})
}

func TestImagesThatShareALayerAskAboutItOnce(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		shared := w.Rig.Up.AddBlob("app", 100)
		var names []string
		for i := range 40 {
			w.Rig.Up.PutImage("app", fmt.Sprint(i), "linux/amd64", shared, w.Rig.Up.AddBlob("app", 100))
			names = append(names, fmt.Sprint("app:", i))
		}
		w.Warm("base", warmtest.Spec(names...))
		w.Rig.Up.ResetCounts()
		w.Rig.Up.Inject(fault{Delay: time.Second})
		time.Sleep(20 * time.Minute)
		require.Equal(t, 40, w.Rig.Up.Count(match{Path: "/manifests/"})/2)
		require.Equal(t, 1, w.Rig.Up.Count(match{Path: string(shared.Digest)}))
	})
}

func TestOneHungManifestBlocksNoOtherList(t *testing.T) {
	options := rig.Options{Upstream: registrytest.Options{Quirks: registrytest.Quirks{Quota: 100}}}
	warmtest.Run(t, options, warmers.Config{}, func(t *testing.T, w *warmtest.Warmer) {
		w.Rig.Up.AddImage("stuck", "v1", 100)
		w.Rig.Up.AddImage("fine", "v1", 100)
		stuck := match{Method: http.MethodGet, Path: "/stuck/manifests/"}
		defer w.Rig.Up.Inject(fault{Match: stuck, Hang: true})()
		w.Send("stuck", warmtest.Spec("stuck:v1"))
		synctest.Wait()
		require.Equal(t, 1, w.Rig.Up.Count(stuck))

		start := time.Now()
		w.Warm("fine", warmtest.Spec("fine:v1"))
		require.NoError(t, w.Delete(warmtest.Key("stuck"), nil))
		w.Warm("another", warmtest.Spec("fine:v1"))
		require.Less(t, time.Since(start), time.Second, "in virtual time")
	})
}

func TestLongListWithStalledDownloadsHoldsUpNoOther(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		var names []string
		for i := range 40 {
			w.Rig.Up.AddImage("slow", fmt.Sprint(i), 100_000)
			names = append(names, fmt.Sprint("slow:", i))
		}
		defer w.Rig.Up.Inject(fault{Match: match{Path: "/slow/blobs/"}, StallAt: 10_000})()
		w.Rig.Up.AddImage("zshared", "v1", 100)
		w.Send("long", warmtest.Spec(append(names, "zshared:v1")...))
		time.Sleep(time.Second)
		require.Equal(t, "warming"+strings.Repeat(", warming ok", 41), w.Now("long"))

		w.Rig.Up.AddImage("app", "v1", 100)
		w.Send("short", warmtest.Spec("app:v1", "zshared:v1"))
		time.Sleep(time.Second)
		require.Equal(t, "ready, warm ok, warm ok", w.Now("short"))
	})
}

func TestRefreshLeavesAStalledDownloadOnceItsTagHasMoved(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		stuck := w.Rig.Up.AddImage("app", "v1", 100_000)
		defer w.Rig.Up.Inject(fault{Match: match{Path: string(stuck.Layers[0].Digest)}, StallAt: 1000})()
		w.Send("base", warmtest.Spec("app:v1"))
		time.Sleep(time.Second)
		w.Rig.Up.AddImage("app", "v1", 100)
		require.NoError(t, w.Refresh(warmtest.Key("base")))
		time.Sleep(time.Second)
		require.Equal(t, "ready, warm ok", w.Now("base"))
		require.False(t, w.Rig.Store.Pinned(stuck.Layers[0].Digest))
	})
}

func TestOutageDoesNotHideThatAnImageIsGone(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		w.Rig.Up.AddImage("app", "v1", 100)
		w.Warm("base", warmtest.Spec("app:v1"))
		w.Rig.Up.Delete("app", "v1")
		time.Sleep(20 * time.Minute)
		require.Equal(t, "ready, warm manifest-unknown", w.Now("base"))

		end := w.Rig.Up.Inject(outage)
		time.Sleep(20 * time.Minute)
		require.Equal(t, "ready, warm manifest-unknown", w.Now("base"))
		w.Restart()
		status := w.Await("base")
		require.Equal(t, "ready, warm manifest-unknown", warmtest.Outline(status))
		require.Contains(t, status.Images[0].Warnings[0], "could not be confirmed now")
		edited := warmtest.Spec("app:v1")
		edited.Referrers = true
		w.Warm("base", edited)
		require.Equal(t, "ready, warm manifest-unknown", w.Now("base"))

		w.Rig.Up.AddImage("app", "v1", 100)
		end()
		time.Sleep(time.Minute)
		require.Equal(t, "ready, warm ok", w.Now("base"))
		w.Rig.Up.Inject(outage)
		w.Restart()
		require.Equal(t, "ready, warm unreachable", warmtest.Outline(w.Await("base")))
	})
}

func TestFailedImageIsRetriedEverLessOftenAndAtAnEdit(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		w.Send("base", warmtest.Spec("app:v1"))
		time.Sleep(time.Hour)
		// The pauses are 5, 10, 20, 40, 80 and 160 s, and then 5 minutes.
		require.Equal(t, 1+6+10, w.Rig.Up.Count(match{Path: "/tags/list"}), "each attempt looks for similar tags once")

		w.Rig.Up.AddImage("app", "v1", 100)
		w.Rig.Up.AddImage("other", "v2", 100)
		w.Warm("base", warmtest.Spec("app:v1", "other:v2"))
	})
}

func TestListIsNotReadyFromTheMomentThatAFileIsFoundLost(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		layer := w.Rig.Up.AddImage("app", "v1", 100).Layers[0]
		w.Warm("base", warmtest.Spec("app:v1"))
		version := w.StatusVersion()
		require.NoError(t, os.Remove(rig.BlobFile(w.Rig.Dir, layer.Digest)))
		_, err := w.Rig.Store.Read(layer.Digest)
		require.Error(t, err)
		require.NotEqual(t, version, w.StatusVersion())
		require.Equal(t, "failed, failed ok", w.Now("base"))

		time.Sleep(2 * time.Second)
		require.Equal(t, "ready, warm ok", w.Now("base"))
	})
}

func TestMovedTagFailsOnlyTheListsThatItsNewVersionDoesNotServe(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		push := func() {
			up := w.Rig.Up
			up.AddIndex("app", "v1", up.AddImage("app", "", 100), up.AddPlatformImage("app", "", "linux/arm64", 100))
		}
		push()
		signed, arm := warmtest.Spec("app:v1"), warmtest.Spec("app:v1")
		signed.Referrers = true
		arm.Platforms = []string{"linux/arm64"}
		w.Warm("signed", signed)
		w.Warm("arm", arm)

		push()
		w.Warm("amd", warmtest.Spec("app:v1"))
		require.Equal(t, "ready, warm ok", w.Now("signed"))
		require.Equal(t, "failed, failed ok", w.Now("arm"))

		time.Sleep(2 * time.Second)
		moved := w.Await("amd").Images[0].HeldDigest
		require.Equal(t, moved, w.Await("arm").Images[0].HeldDigest)
		require.Equal(t, moved, w.Await("signed").Images[0].HeldDigest)
	})
}

func TestNodePlatformsAreWarmedAndOutlastARestart(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		arm := w.Rig.Up.AddPlatformImage("app", "", "linux/arm64", 100)
		w.Rig.Up.AddIndex("app", "v1", w.Rig.Up.AddImage("app", "", 100), arm)
		w.Warm("base", warmtest.Spec("app:v1"))
		require.False(t, w.Rig.Store.Pinned(arm.Layers[0].Digest))

		platforms, err := oci.ParsePlatforms([]string{"linux/arm64"})
		require.NoError(t, err)
		w.SetNodePlatforms(platforms)
		require.Equal(t, warmers.Ready, w.Await("base").State)
		require.True(t, w.Rig.Store.Pinned(arm.Layers[0].Digest))
		w.Restart()
		require.Equal(t, []string{"linux/amd64", "linux/arm64"}, w.Await("base").Platforms)
	})
}

func TestDeletingAListMakesRoomForAnotherAtOnce(t *testing.T) {
	warmtest.Run(t, rig.Options{MaxSize: 2 << 20}, warmers.Config{}, func(t *testing.T, w *warmtest.Warmer) {
		w.Rig.Up.AddImage("first", "v1", 1<<20)
		w.Rig.Up.AddImage("second", "v1", 1<<20)
		w.Warm("first", warmtest.Spec("first:v1"))
		w.Send("second", warmtest.Spec("second:v1"))
		time.Sleep(6 * time.Minute)
		require.Equal(t, "failed, failed no-space", w.Now("second"))
		require.NoError(t, w.Delete(warmtest.Key("first"), nil))
		time.Sleep(2 * time.Second)
		require.Equal(t, "ready, warm ok", w.Now("second"))
	})
}

func TestPinThatComesBackFromItsGracePeriodFailsTheListItTakesTheTagFrom(t *testing.T) {
	config := warmers.Config{Grace: time.Hour, Budget: 1 << 30, Lapse: time.Hour}
	warmtest.Run(t, rig.Options{}, config, func(t *testing.T, w *warmtest.Warmer) {
		up := w.Rig.Up
		push := func() {
			up.AddIndex("app", "v1", up.AddImage("app", "", 100), up.AddPlatformImage("app", "", "linux/arm64", 100))
		}
		push()
		arm := warmtest.Spec("app:v1")
		arm.Platforms = []string{"linux/arm64"}
		w.Warm("arm", arm)
		w.Warm("arm", warmtest.Spec())

		push()
		time.Sleep(time.Minute)
		discovered := warmtest.Spec("app:v1")
		discovered.Discovered = true
		w.Warm("discovered", discovered)
		up.Inject(outage)
		w.Send("arm", arm)
		require.Contains(t, w.Now("discovered"), "failed, failed")
	})
}

func TestOneListsRefreshesDoNotKeepAnotherWarming(t *testing.T) {
	options := rig.Options{Upstream: registrytest.Options{Latency: 1500 * time.Millisecond}}
	warmtest.Run(t, options, warmers.Config{}, func(t *testing.T, w *warmtest.Warmer) {
		w.Rig.Up.AddImage("app", "v1", 100)
		w.Send("patient", warmtest.Spec("app:v1"))
		for range 15 {
			time.Sleep(2 * time.Second)
			w.Send("restless", warmtest.Spec("app:v1"))
		}
		require.Equal(t, "ready, warm ok", w.Now("patient"))
	})
}

func TestRefreshIsNotAnsweredByACheckThatAnotherListWaitsFor(t *testing.T) {
	run(t, func(t *testing.T, w *warmtest.Warmer) {
		old := w.Rig.Up.AddImage("app", "v1", 100_000)
		release := w.Rig.Up.Inject(fault{Match: match{Path: string(old.Layers[0].Digest)}, StallAt: 1000})
		w.Send("first", warmtest.Spec("app:v1"))
		w.Send("second", warmtest.Spec("app:v1"))
		time.Sleep(time.Second)
		moved := w.Rig.Up.AddImage("app", "v1", 100)
		require.NoError(t, w.Refresh(warmtest.Key("second")))
		release()
		require.Equal(t, moved.Digest, w.Await("second").Images[0].HeldDigest)
	})
}
