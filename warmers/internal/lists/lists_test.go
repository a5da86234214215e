package lists

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/imagelist"
)

var base = Key{Source: FromAPI, Name: "base"}

// replicas stands in for other replicas that agree to every edit.
type replicas struct {
	store    *Store
	lastLoss time.Time
	// beforeCommit, if set, is the network call of a commit.
	beforeCommit func(next Record)
}

func (*replicas) CatchUp(context.Context) error                 { return nil }
func (r *replicas) LastLoss(context.Context) (time.Time, error) { return r.lastLoss, nil }

func (r *replicas) Commit(_ context.Context, current, next Record) (bool, error) {
	if r.beforeCommit != nil {
		r.beforeCommit(next)
	}
	return r.store.Replace(current, next)
}

func newEditor(t *testing.T, maxSize int64) (Editor, *replicas) {
	t.Helper()
	disk, err := storage.Open(t.TempDir(), maxSize, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, disk.Close()) })
	store, err := Open(disk)
	require.NoError(t, err)
	others := &replicas{store: store}
	return Editor{Store: store, Replicas: others}, others
}

func specOf(references ...string) (spec Spec) {
	for _, reference := range references {
		spec.Images = append(spec.Images, imagelist.Image{Reference: reference})
	}
	return spec
}

func put(t *testing.T, editor Editor, key Key, spec Spec) Change {
	t.Helper()
	change, err := editor.Put(t.Context(), key, spec, nil)
	require.NoError(t, err)
	return change
}

func reopen(t *testing.T, editor Editor) *Store {
	t.Helper()
	store, err := Open(editor.Store.disk)
	require.NoError(t, err)
	return store
}

func TestRevisionsGoOnCountingThroughADeletion(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	var announced []string
	editor.Store.OnChange(func(r Record) { announced = append(announced, fmt.Sprint(r.Revision, " ", r.Exists())) })

	require.Equal(t, Created, put(t, editor, base, specOf("a")))
	require.Equal(t, Unchanged, put(t, editor, base, Spec{Images: specOf("a").Images, Platforms: []string{}}))
	require.Equal(t, Edited, put(t, editor, base, specOf("b")))
	require.ErrorIs(t, editor.Delete(t.Context(), base, func(revision int64) bool { return revision == 1 }), ErrConflict)
	require.NoError(t, editor.Delete(t.Context(), base, nil))
	require.Equal(t, oci.NotFound, oci.KindOf(editor.Delete(t.Context(), base, nil)))
	require.Equal(t, Created, put(t, editor, base, specOf("a")))

	require.Equal(t, []string{"1 true", "2 true", "3 false", "4 true"}, announced)
	require.True(t, reopen(t, editor).Get(base).SameVersion(editor.Store.Get(base)))
}

func TestEditsAtOnceEachGetARevisionOfTheirOwn(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	contents := map[int64]string{}
	editor.Store.OnChange(func(r Record) { contents[r.Revision] = r.Images[0].Reference })
	var edits sync.WaitGroup
	for i := range 30 {
		edits.Go(func() {
			_, err := editor.Put(t.Context(), base, specOf(fmt.Sprint(i)), nil)
			assert.NoError(t, err)
		})
	}
	edits.Wait()
	require.Len(t, contents, 30)
	require.EqualValues(t, 30, editor.Store.Get(base).Revision)
}

func TestEditThatWaitsForTheNetworkHoldsUpNoOther(t *testing.T) {
	editor, others := newEditor(t, 1<<30)
	others.beforeCommit = func(next Record) {
		if next.Images[0].Reference == "slow" && next.Revision == 1 {
			put(t, editor, base, specOf("quick"))
		}
	}
	require.Equal(t, Edited, put(t, editor, base, specOf("slow")))
	require.Equal(t, specOf("slow"), editor.Store.Get(base).Spec)
	require.EqualValues(t, 2, editor.Store.Get(base).Revision)
}

func TestAfterALossEvenAnUnchangedListGetsAnUnusedRevisionOnce(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		editor, others := newEditor(t, 1<<30)
		put(t, editor, base, specOf("a"))
		time.Sleep(time.Minute)
		others.lastLoss = time.Now()
		time.Sleep(time.Minute)
		want := time.Now().UnixMilli()
		for range 2 {
			require.Equal(t, Unchanged, put(t, editor, base, specOf("a")))
			require.Equal(t, want, editor.Store.Get(base).Revision)
			time.Sleep(time.Minute)
		}
	})
}

func TestMergeKeepsTheLaterEditUnderARevisionOfItsOwn(t *testing.T) {
	start := time.Now().Add(-time.Hour).Round(0)
	version := func(revision int64, minute time.Duration, image string) Record {
		return Record{Key: base, Spec: specOf(image), Revision: revision, Edited: start.Add(minute * time.Minute)}
	}
	for name, c := range map[string]struct {
		earlier, later Record
		renumbered     bool
	}{
		"in order":         {earlier: version(1, 1, "old"), later: version(2, 2, "new")},
		"a lower revision": {earlier: version(3, 1, "old"), later: version(2, 2, "new"), renumbered: true},
		"one revision":     {earlier: version(2, 1, "old"), later: version(2, 2, "new"), renumbered: true},
	} {
		t.Run(name, func(t *testing.T) {
			for _, order := range [][]Record{{c.earlier, c.later}, {c.later, c.earlier}} {
				editor, _ := newEditor(t, 1<<30)
				for _, record := range order {
					_, err := editor.Store.Merge(record, time.Now())
					require.NoError(t, err)
				}
				got := reopen(t, editor).Get(base)
				require.Equal(t, specOf("new"), got.Spec)
				require.Greater(t, got.Revision, c.earlier.Revision)
				require.Equal(t, c.renumbered, got.Revision != c.later.Revision)
			}
		})
	}
}

func TestEditIsLaterThanOneFromAClockThatIsAhead(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	ahead := Record{Key: base, Spec: specOf("old"), Revision: 1, Edited: time.Now().Add(time.Minute).Round(0)}
	_, err := editor.Store.Merge(ahead, time.Time{})
	require.NoError(t, err)
	put(t, editor, base, specOf("new"))
	require.True(t, editor.Store.Get(base).Edited.After(ahead.Edited))
}

func TestOnlyOldTombstonesExpire(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	for name, age := range map[string]time.Duration{"old": tombstoneLife + time.Hour, "recent": tombstoneLife - time.Hour} {
		deleted := time.Now().Add(-age)
		key := Key{Source: FromAPI, Name: name}
		_, err := editor.Store.Merge(Record{Key: key, Revision: 2, Edited: deleted, Deleted: deleted}, time.Time{})
		require.NoError(t, err)
	}
	require.NoError(t, editor.Store.ExpireTombstones())
	records := reopen(t, editor).Records()
	require.Len(t, records, 1)
	require.Equal(t, "recent", records[0].Name)
}

func TestListsStayWithinTheSizeLimit(t *testing.T) {
	const limit = 2 << 20
	editor, _ := newEditor(t, limit)
	var references []string
	for i := range 500 {
		references = append(references, fmt.Sprintf("up.test/team/app@sha256:%064d", i))
	}
	var err error
	var stored int
	for ; err == nil && stored < maxLists; stored++ {
		_, err = editor.Put(t.Context(), Key{Source: FromAPI, Name: fmt.Sprint(stored)}, specOf(references...), nil)
	}
	require.Equal(t, oci.NoSpace, oci.KindOf(err))
	require.Greater(t, stored, 3)
	require.LessOrEqual(t, editor.Store.disk.Usage().Used(), int64(limit))

	require.Equal(t, Edited, put(t, editor, Key{Source: FromAPI, Name: "0"}, specOf(references[:10]...)))
	require.NoError(t, editor.Delete(t.Context(), Key{Source: FromAPI, Name: "1"}, nil))
}

func TestOneNamespaceCannotTakeAllThePlaces(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	wanted := map[Key]Spec{{Source: FromCluster, Namespace: "other", Name: "one"}: specOf("a")}
	for i := range maxListsInNamespace + 1 {
		wanted[Key{Source: FromCluster, Namespace: "greedy", Name: fmt.Sprint(i)}] = specOf("a")
	}
	all := func(Key) bool { return true }
	errs := editor.Declare(t.Context(), FromCluster, all, wanted)
	require.Len(t, errs, 1)
	for key, err := range errs {
		require.Equal(t, "greedy", key.Namespace)
		require.ErrorIs(t, err, ErrTooManyLists)
	}

	greedy := func(key Key) bool { return key.Namespace == "greedy" }
	require.Empty(t, editor.Declare(t.Context(), FromCluster, greedy, nil))
	require.Len(t, editor.Store.Lists(), 1)
}

func TestFindPrefersTheListOfTheAPI(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	file := Key{Source: FromFile, Namespace: "/lists", Name: base.Name}
	put(t, editor, file, specOf("a"))
	put(t, editor, base, specOf("a"))
	for partial, want := range map[Key]Key{{Name: "base"}: base, {Name: "base", Source: FromFile}: file} {
		found, err := editor.Store.Find(partial)
		require.NoError(t, err)
		require.Equal(t, want, found)
	}
	_, err := editor.Store.Find(Key{Name: "base", Namespace: "elsewhere"})
	require.Equal(t, oci.NotFound, oci.KindOf(err))
}

func TestFindRefusesANameThatFitsSeveralLists(t *testing.T) {
	editor, _ := newEditor(t, 1<<30)
	shop := Key{Source: FromCluster, Namespace: "shop", Name: "base"}
	shared := Key{Source: FromCluster, Name: "base"}
	for _, key := range []Key{shop, shared} {
		put(t, editor, key, specOf("a"))
	}
	_, err := editor.Store.Find(Key{Name: "base"})
	require.ErrorIs(t, err, ErrAmbiguous)
	require.ErrorContains(t, err, "base (cluster), shop/base (cluster)")

	for partial, want := range map[Key]Key{{Name: "base", Namespace: "shop"}: shop, shared: shared} {
		found, err := editor.Store.Find(partial)
		require.NoError(t, err)
		require.Equal(t, want, found)
	}
}
