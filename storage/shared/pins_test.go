package shared

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// pin replaces what a list pins.
func (v volume) pin(list string, digests ...oci.Digest) {
	v.t.Helper()
	pins := ListPins{}
	for _, d := range digests {
		pins[string(d)] = storage.Pin{Digests: []oci.Digest{d}}
	}
	require.NoError(v.t, v.SavePins(v.t.Context(), list, SavedPins{Pins: pins}))
}

func (v volume) allPins() Pins {
	v.t.Helper()
	pins, err := v.Pins(v.t.Context())
	require.NoError(v.t, err)
	return pins
}

var (
	first  = oci.DigestOf([]byte("first"))
	second = oci.DigestOf([]byte("second"))
)

func TestPinsOfAllListsAddUp(t *testing.T) {
	v := newVolume(t)
	require.Empty(t, v.allPins().Digests)

	v.pin("a", first)
	v.pin("b", second)
	require.Equal(t, map[oci.Digest]bool{first: true, second: true}, v.allPins().Digests)
	saved, written := v.allPins().Of("a")
	require.Equal(t, ListPins{string(first): {Digests: []oci.Digest{first}}}, saved.Pins)
	require.NotZero(t, written)

	v.pin("a")
	require.Equal(t, map[oci.Digest]bool{second: true}, v.allPins().Digests)
}

func TestLatestPinOfATagDecides(t *testing.T) {
	v := newVolume(t)
	name := storage.TagName{Repo: app.Repo, Tag: "v1"}
	pinTag := func(list string, d oci.Digest, since time.Time) {
		pin := storage.Pin{Tags: []storage.PinnedTag{{TagName: name, Digest: d}}, Since: since}
		require.NoError(t, v.SavePins(t.Context(), list, SavedPins{Pins: ListPins{"app:v1": pin}}))
	}
	pinTag("newer", second, time.Now())
	pinTag("older", first, time.Now().Add(-time.Hour))
	require.Equal(t, second, v.allPins().Tags[name])
}

func TestExpiredAndDamagedPinsDoNotCount(t *testing.T) {
	v := newVolume(t)
	v.pin("expired", first)
	v.age(pinsOf("expired"), PinLife+time.Hour)
	v.plant(pinsOf("damaged"), "{")
	v.pin("valid", second)
	require.Equal(t, map[oci.Digest]bool{second: true}, v.allPins().Digests)
}

func TestRewrittenPinsAreReadAgain(t *testing.T) {
	v := newVolume(t)
	v.pin("a", first)
	v.age(pinsOf("a"), time.Hour)
	require.Contains(t, v.allPins().Digests, first)

	v.pin("a", second)
	require.Equal(t, map[oci.Digest]bool{second: true}, v.allPins().Digests)
}
