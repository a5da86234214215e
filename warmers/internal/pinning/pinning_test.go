package pinning

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

const reference = "up.test/app:v1"

var (
	repo   = oci.Repo{Host: "up.test", Name: "app"}
	tag    = storage.TagName{Repo: repo, Tag: "v1"}
	first  = lists.Key{Source: lists.FromAPI, Name: "first"}
	second = lists.Key{Source: lists.FromFile, Namespace: "/lists", Name: "second"}
)

func newPins(t *testing.T) *Pins {
	t.Helper()
	store, err := storage.Open(t.TempDir(), 1<<20, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return New(Config{Store: store, Grace: time.Hour}, nil)
}

// stored puts some parts in the store, and returns them as a version whose root is the first.
func stored(t *testing.T, p *Pins, parts ...string) Version {
	t.Helper()
	version := Version{Repo: repo, Confirmed: true}
	for _, part := range parts {
		d := oci.DigestOf([]byte(part))
		require.NoError(t, p.store.Put(d, []byte(part), storage.Holding{Repo: repo, Open: true}))
		version.Needs = append(version.Needs, d)
	}
	root := version.Needs[0]
	version.Pin = storage.Pin{Root: root, Digests: version.Needs, Tags: []storage.PinnedTag{{TagName: tag, Digest: root}}}
	return version
}

func imageOn(p *Pins, list lists.Key) *Image {
	image := p.Image(reference, false)
	image.AddList(list)
	return image
}

func TestEachListHasItsOwnPinUnderTheStoredName(t *testing.T) {
	p := newPins(t)
	image := imageOn(p, first)
	image.PinComplete(t.Context(), stored(t, p, "v1"))
	image.AddList(second)
	want := []string{`whole api"""first"up.test/app:v1`, `whole file"/lists""second"up.test/app:v1`}
	require.ElementsMatch(t, want, p.store.PinNames(""))

	image.RemoveList(first)
	require.True(t, expires(p.Of(first, reference)))
	require.False(t, expires(p.Of(second, reference)))
	image.AddList(first)
	require.False(t, expires(p.Of(first, reference)))
}

func TestAbandonedAttemptChangesNoPin(t *testing.T) {
	p := newPins(t)
	image := imageOn(p, first)
	abandoned, cancel := context.WithCancel(t.Context())
	cancel()
	version := stored(t, p, "v1")
	image.PinArriving(abandoned, version.Needs, time.Time{})
	image.PinComplete(abandoned, version)
	require.Empty(t, p.store.PinNames(""))
}

func TestOnlyAConfirmedVersionTakesATagFromAnotherList(t *testing.T) {
	p := newPins(t)
	current := stored(t, p, "current")
	imageOn(p, first).PinComplete(t.Context(), current)
	changes := p.Changes()

	other := imageOn(p, second)
	copied := stored(t, p, "older")
	copied.Confirmed = false
	copied.Pin.Since = time.Now().Add(-time.Hour)
	other.PinComplete(t.Context(), copied)
	require.Equal(t, current.Pin.Root, p.TagDigest(tag))
	require.Equal(t, changes, p.Changes())

	copied.Confirmed = true
	other.PinComplete(t.Context(), copied)
	require.Equal(t, copied.Pin.Root, p.TagDigest(tag))
	require.Greater(t, p.Changes(), changes)
}

func TestImageIsNotIntactOnceAPartIsLost(t *testing.T) {
	p := newPins(t)
	image := imageOn(p, first)
	version := stored(t, p, "manifest", "layer")
	// There is no object store for it to be in.
	version.Uploaded = map[oci.Digest]bool{version.Needs[1]: true}
	image.PinComplete(t.Context(), version)
	_, intact := image.Intact()
	require.True(t, intact)

	changes := p.Changes()
	layer, err := p.store.Read(version.Needs[1])
	require.NoError(t, err)
	layer.Discard(context.Canceled)
	require.NoError(t, layer.Close())
	_, intact = image.Intact()
	require.False(t, intact)
	require.Greater(t, p.Changes(), changes)
}

func TestStartReleasesWhatACrashLeftBehind(t *testing.T) {
	p := newPins(t)
	version := stored(t, p, "v1")
	imageOn(p, first).PinComplete(t.Context(), version)
	deleted := imageOn(p, second)
	deleted.PinComplete(t.Context(), version)
	deleted.PinArriving(t.Context(), stored(t, p, "v2").Needs, time.Time{})
	p.PinForImport(version.Pin.Root)

	p = New(p.config, []lists.Record{{Key: first, Spec: lists.Spec{Images: []imagelist.Image{{Reference: reference}}}}})
	require.Len(t, p.store.PinNames(""), 2)
	require.False(t, expires(p.Of(first, reference)))
	require.True(t, expires(p.Of(second, reference)))
}

func TestRoomIsClaimedForAllOfAnImageAndSharedPartsOnce(t *testing.T) {
	space := newPins(t).Space()
	part := func(name string) preflight.Part {
		return preflight.Part{Digest: oci.DigestOf([]byte(name)), Size: 250 << 10}
	}
	release, err := space.Claim([]preflight.Part{part("base"), part("a")})
	require.NoError(t, err)
	_, err = space.Claim([]preflight.Part{part("base"), part("b")})
	require.NoError(t, err)
	_, err = space.Claim([]preflight.Part{part("c")})
	require.ErrorContains(t, err, "253 KiB (259072 bytes) more are needed")

	release()
	_, err = space.Claim([]preflight.Part{part("c")})
	require.NoError(t, err)
}
