package storage

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	app   = oci.Repo{Host: "up.test", Name: "app"}
	byApp = Holding{Repo: app, Open: true}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mustOpen(t require.TestingT, dir string, maxSize int64) *Store {
	s, err := Open(dir, maxSize, quiet)
	require.NoError(t, err)
	return s
}

func mustClose(t require.TestingT, s *Store) { require.NoError(t, s.Close()) }

// content is size bytes that no other id gives.
func content(id, size int) (oci.Digest, []byte) {
	b := make([]byte, size)
	copy(b, fmt.Sprint(id, "."))
	return oci.DigestOf(b), b
}

func put(t require.TestingT, s *Store, id, size int) oci.Digest {
	d, b := content(id, size)
	require.NoError(t, s.Put(d, b, byApp))
	return d
}

func stored(s *Store, d oci.Digest) bool {
	_, err := os.Stat(s.folder.blob(d))
	return err == nil
}

func TestFolderIsLockedByOneProcess(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, minSize)
	_, err := Open(dir, minSize, quiet)
	require.ErrorContains(t, err, "another Larder process")
	require.NoError(t, s.Close())
	require.NoError(t, mustOpen(t, dir, minSize).Close())
}

func TestUnreadableFoldersAreRefusedByNameAndLeftAlone(t *testing.T) {
	page := os.Getpagesize()
	for name, c := range map[string]struct {
		file, want string
		damage     func([]byte) []byte
	}{
		"newer format":      {"format", "format 2", func([]byte) []byte { return []byte("larder store format 2\n") }},
		"garbled format":    {"format", "does not name a Larder format", func([]byte) []byte { return []byte("?") }},
		"empty records":     {"records.db", "records.db is damaged", func([]byte) []byte { return []byte{} }},
		"zeroed records":    {"records.db", "records.db is damaged", zeroFrom(0)},
		"zeroed pages":      {"records.db", "records.db is damaged", zeroFrom(2 * page)},
		"truncated records": {"records.db", "records.db is damaged", func(b []byte) []byte { return b[:2*page] }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := mustOpen(t, dir, minSize)
			d := put(t, s, 1, 100)
			require.NoError(t, s.Close())
			path := filepath.Join(dir, c.file)
			valid, err := os.ReadFile(path)
			require.NoError(t, err)
			damaged := c.damage(valid)
			require.NoError(t, os.WriteFile(path, damaged, 0o600))

			_, err = Open(dir, minSize, quiet)
			require.ErrorContains(t, err, c.want)
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, damaged, after)
			require.True(t, stored(s, d))
		})
	}
}

func TestAnotherProgramsFolderIsNotAdopted(t *testing.T) {
	for _, name := range []string{"blobs", "backups"} {
		dir := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		_, err := Open(dir, minSize, quiet)
		require.ErrorContains(t, err, "not Larder's")
	}
}

func TestRecordsReachTheDiskUnasked(t *testing.T) {
	dir, tag := t.TempDir(), TagName{Repo: app, Tag: "v1"}
	s := mustOpen(t, dir, minSize)
	defer func() { require.NoError(t, s.Close()) }()
	d := put(t, s, 1, 100)
	s.SetTag(tag, d)
	require.Eventually(t, func() bool {
		// A copy of a running store is what a crash would leave.
		crashed := filepath.Join(t.TempDir(), "copy")
		s.saving.Lock()
		require.NoError(t, os.CopyFS(crashed, os.DirFS(dir)))
		s.saving.Unlock()
		after := mustOpen(t, crashed, minSize)
		_, held := after.Holding(app, d, AsBlob)
		latest := after.Tag(tag).Latest
		return after.Close() == nil && held && latest == d
	}, tidyInterval/2, 20*time.Millisecond)
}

func TestAHitWritesNothing(t *testing.T) {
	s := mustOpen(t, t.TempDir(), minSize)
	d := put(t, s, 1, 100)
	require.NoError(t, s.Sync())
	before := s.db.Stats()
	time.Sleep(2 * time.Millisecond) // So that the last use changes.
	_, held := s.Holding(app, d, AsBlob)
	require.True(t, held)
	require.NoError(t, s.Sync())
	after := s.db.Stats()
	require.Equal(t, before.TxStats.GetWrite(), after.TxStats.GetWrite())
	require.NoError(t, s.Close())
}

func TestSmallerLimitEvictsAtStartAndSparesPins(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, 4*minSize)
	pinned, old, recent := put(t, s, 1, 300<<10), put(t, s, 2, 600<<10), put(t, s, 3, 300<<10)
	s.SetPin("p", Pin{Digests: []oci.Digest{pinned}})
	time.Sleep(2 * time.Millisecond)
	s.Touch(recent)
	require.NoError(t, s.Close())
	s = mustOpen(t, dir, minSize)
	require.Equal(t, []bool{true, false, true}, []bool{stored(s, pinned), stored(s, old), stored(s, recent)})
	require.NoError(t, s.Close())
}

func TestExpiringPinsAreEvictedLastAndNeverInVain(t *testing.T) {
	const size = 200 << 10
	s := mustOpen(t, t.TempDir(), minSize)
	permanent, later, sooner, loose := put(t, s, 1, size), put(t, s, 2, size), put(t, s, 3, size), put(t, s, 4, size)
	s.SetPin("permanent", Pin{Digests: []oci.Digest{permanent}})
	s.SetPin("later", Pin{Digests: []oci.Digest{later}, Until: time.Now().Add(2 * time.Hour)})
	s.SetPin("sooner", Pin{Digests: []oci.Digest{sooner, permanent}, Until: time.Now().Add(time.Hour)})
	held := func() []bool {
		return []bool{stored(s, permanent), stored(s, later), stored(s, sooner), stored(s, loose)}
	}

	huge, b := content(5, 4*size)
	require.Equal(t, oci.NoSpace, oci.KindOf(s.Put(huge, b, byApp)))
	require.Equal(t, []bool{true, true, true, true}, held())
	put(t, s, 6, size)
	require.Equal(t, []bool{true, true, true, false}, held())
	put(t, s, 7, 2*size)
	require.Equal(t, []bool{true, true, false, false}, held())

	s.tidy(time.Now().Add(3 * time.Hour))
	require.Equal(t, []string{"permanent"}, s.PinNames(""))
	require.NoError(t, s.Close())
}

func BenchmarkOpen(b *testing.B) {
	for _, blobs := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(blobs, "-blobs"), func(b *testing.B) {
			dir := b.TempDir()
			s := mustOpen(b, dir, 1<<40)
			putMany(b, s, blobs)
			require.NoError(b, s.Close())
			s = nil
			before := liveHeap()
			for b.Loop() {
				s = mustOpen(b, dir, 1<<40)
				b.StopTimer()
				b.ReportMetric((liveHeap()-before)/float64(blobs), "heap-B/blob")
				require.Equal(b, blobs, s.Usage().Blobs)
				require.NoError(b, s.Close())
				b.StartTimer()
			}
		})
	}
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func TestEvictingAReplacedEntrySparesTheNewFile(t *testing.T) {
	s := mustOpen(t, t.TempDir(), minSize)
	d, body := content(1, 100)
	put(t, s, 1, 100)
	f, err := s.Create(d, 100, byApp)
	require.NoError(t, err)
	_, err = f.WriteAt(body, 0)
	require.NoError(t, err)
	require.NoError(t, f.rename(s.folder.blob(d)))
	s.evict(room{bytes: minSize}, expiringPinsToo, true)
	require.NoError(t, f.Commit())
	require.True(t, stored(s, d))
	require.NoError(t, s.Close())
}

func TestScrubKeepsToItsRateAndGoesOnAfterARestart(t *testing.T) {
	dir := t.TempDir()
	scrubFor := func(span time.Duration) (hashed int64) {
		virtualtime.Test(t, func(t *testing.T) {
			s, err := Open(dir, 8<<20, slog.New(slog.DiscardHandler))
			require.NoError(t, err)
			for i := range 10 - s.Usage().Blobs {
				content := bytes.Repeat([]byte{byte(i)}, 64<<10)
				require.NoError(t, s.Put(oci.DigestOf(content), content, Holding{Open: true}))
			}
			ctx, cancel := context.WithTimeout(t.Context(), span)
			defer cancel()
			s.Scrub(ctx, time.Hour, 64<<10)
			hashed = s.Usage().VerifiedBytes
			require.Zero(t, s.Usage().Damaged)
			require.NoError(t, s.Close())
		})
		return hashed / (64 << 10)
	}
	require.EqualValues(t, 0, scrubFor(100*time.Millisecond))
	require.EqualValues(t, 4, scrubFor(4200*time.Millisecond))
	require.EqualValues(t, 6, scrubFor(time.Minute))
	require.EqualValues(t, 0, scrubFor(time.Minute))
	require.EqualValues(t, 10, scrubFor(90*time.Minute))
}
