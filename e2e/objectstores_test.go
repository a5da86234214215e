//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/larder/larder/e2e/internal/servers"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

// runningStore is an empty object store. After hang, calls to it get no answer until wake.
type runningStore struct {
	url  string
	hang func() (wake func())
}

var objectStores = map[string]func(*testing.T) runningStore{
	"folder": startFolder,
	"SeaweedFS": func(t *testing.T) runningStore {
		p, url, _ := servers.S3(t, loopback)
		return runningStore{url, freezer(t, p)}
	},
	"Azurite": func(t *testing.T) runningStore {
		p, url := servers.Azurite(t, loopback)
		return runningStore{url, freezer(t, p)}
	},
	"fake-gcs-server": func(t *testing.T) runningStore {
		p, url := servers.FakeGCS(t, loopback)
		return runningStore{url, freezer(t, p)}
	},
}

func freezer(t *testing.T, p *rig.Process) func() func() {
	return func() func() {
		signal(t, p, syscall.SIGSTOP)
		return func() { signal(t, p, syscall.SIGCONT) }
	}
}

// startFolder hangs by putting a named pipe in place of the format file, which every call reads first.
func startFolder(t *testing.T) runningStore {
	folder := t.TempDir()
	format := filepath.Join(folder, "format")
	return runningStore{"file://" + folder, func() func() {
		require.NoError(t, os.Rename(format, format+".away"))
		require.NoError(t, syscall.Mkfifo(format, 0o600))
		return func() {
			pipe, err := os.OpenFile(format, os.O_RDWR, 0)
			require.NoError(t, err)
			require.NoError(t, os.Rename(format+".away", format))
			require.NoError(t, pipe.Close())
		}
	}}
}

// contract checks what Larder needs of any object store.
type contract struct {
	runningStore
	*shared.ObjectStore
}

var holder = storage.Holding{Repo: oci.Repo{Host: "up.test", Name: "app"}, Open: true}

func TestObjectStoreContract(t *testing.T) {
	t.Parallel()
	for name, start := range objectStores {
		t.Run(name, func(t *testing.T) {
			running := start(t)
			store, err := shared.NewObjectStore(t.Context(), running.url, slog.New(slog.DiscardHandler))
			require.NoError(t, err)
			require.NoError(t, store.Probe(t.Context(), time.Minute))
			c := contract{running, store}

			t.Run("content comes back whole", c.contentComesBackWhole)
			t.Run("wrong or short content never shows", c.wrongContentNeverShows)
			t.Run("two uploads of one blob both succeed", c.uploadsMayOverlap)
			t.Run("a sweep sees every page and spares pins", c.sweepSeesEveryPage)
			t.Run("a hang ends a call", c.hangEndsACall)
			t.Run("replicas serve from it", c.replicasServeFromIt)
		})
	}
}

func randomContent(size int) ([]byte, oci.Digest) {
	content := make([]byte, size)
	_, _ = rand.Read(content) // It never fails.
	return content, oci.DigestOf(content)
}

func (c contract) add(ctx context.Context, content []byte) error {
	d := oci.DigestOf(content)
	if _, err := c.Write(ctx, d, bytes.NewReader(content), int64(len(content))); err != nil {
		return err
	}
	return c.Hold(ctx, d, holder)
}

func (c contract) read(t *testing.T, d oci.Digest, offset int) oci.Digest {
	body, err := c.Read(t.Context(), d, int64(offset))
	require.NoError(t, err)
	content, err := io.ReadAll(body)
	require.NoError(t, err)
	require.NoError(t, body.Close())
	return oci.DigestOf(content)
}

func (c contract) requireAbsent(t *testing.T, d oci.Digest) {
	_, err := c.Read(t.Context(), d, 0)
	require.Error(t, err)
	_, holdings, err := c.Find(t.Context(), holder.Repo, d, storage.AsBlob)
	require.NoError(t, err)
	require.Empty(t, holdings)
	require.True(t, c.IsMissing(d))
	require.NoError(t, c.Err())
}

// Uploads go in parts of 8 MiB.
var sizesAroundParts = []int{1, oci.MaxManifestSize + 1, 8 * mib, 16 * mib, 16*mib + 1}

func (c contract) contentComesBackWhole(t *testing.T) {
	for _, size := range append(sizesAroundParts, 0) {
		content, d := randomContent(size)
		c.requireAbsent(t, d)
		require.NoError(t, c.add(t.Context(), content))
		wrote, err := c.Write(t.Context(), d, bytes.NewReader(content), int64(size))
		require.NoError(t, err)
		require.False(t, wrote)

		stored, holdings, err := c.Find(t.Context(), holder.Repo, d, storage.AsBlob)
		require.NoError(t, err)
		require.EqualValues(t, size, stored)
		require.Equal(t, []storage.Holding{holder}, holdings)
		for _, offset := range []int{0, size / 2, size} {
			require.Equal(t, oci.DigestOf(content[offset:]), c.read(t, d, offset), "%d bytes from %d", size, offset)
		}

		require.NoError(t, c.Release(t.Context(), holder.Repo, d))
		c.requireAbsent(t, d)
	}
}

func (c contract) wrongContentNeverShows(t *testing.T) {
	for _, size := range sizesAroundParts {
		content, d := randomContent(size)
		changed := bytes.Clone(content)
		changed[0]++
		for _, wrong := range []io.Reader{
			bytes.NewReader(changed),
			bytes.NewReader(content[:size-1]),
			io.MultiReader(bytes.NewReader(content[:size-1]), iotest.ErrReader(io.ErrUnexpectedEOF)),
		} {
			_, err := c.Write(t.Context(), d, wrong, int64(size))
			require.ErrorContains(t, err, "do not match its digest")
			c.requireAbsent(t, d)
		}
	}
}

// onFirstRead is an empty reader that calls itself.
type onFirstRead func()

func (f onFirstRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func (c contract) uploadsMayOverlap(t *testing.T) {
	content, d := randomContent(25 * mib)
	var other error
	overtake := onFirstRead(func() { other = c.add(t.Context(), content) })
	overtaken := io.MultiReader(bytes.NewReader(content[:20*mib]), overtake, bytes.NewReader(content[20*mib:]))

	_, err := c.Write(t.Context(), d, overtaken, int64(len(content)))
	require.NoError(t, err)
	require.NoError(t, other)
	require.Equal(t, d, c.read(t, d, 0))
	require.NoError(t, c.Release(t.Context(), holder.Repo, d))
}

func (c contract) sweepSeesEveryPage(t *testing.T) {
	const blobs, size = 520, 10 // With their holdings, they are more than the 1,000 objects of a page.
	blob := func(i int) []byte { return fmt.Appendf(nil, "%0*d", size, i) }
	sweep := func(limit int64) int64 {
		used, err := c.Sweep(t.Context(), limit, func(oci.Digest) bool { return false })
		require.NoError(t, err)
		return used
	}
	require.NoError(t, c.add(t.Context(), blob(0)))
	each := sweep(mib)
	require.Greater(t, each, int64(size))

	var uploads errgroup.Group
	uploads.SetLimit(4)
	for i := range blobs {
		uploads.Go(func() error { return c.add(t.Context(), blob(i)) })
	}
	require.NoError(t, uploads.Wait())
	require.Equal(t, blobs*each, sweep(mib))

	pinned := oci.DigestOf(blob(0))
	pins := shared.ListPins{"image": {Digests: []oci.Digest{pinned}}}
	require.NoError(t, c.SavePins(t.Context(), "list", shared.SavedPins{Pins: pins}))
	const kept = blobs - 20
	require.Equal(t, kept*each, sweep(kept*each))
	require.Equal(t, kept*each, sweep(mib))
	require.Equal(t, pinned, c.read(t, pinned, 0))

	for range 2 {
		require.NoError(t, c.SavePins(t.Context(), "list", shared.SavedPins{}))
	}
	all, err := c.Pins(t.Context())
	require.NoError(t, err)
	require.Empty(t, all.Digests)
}

func (c contract) hangEndsACall(t *testing.T) {
	content, d := randomContent(9 * mib)
	wake := c.hang()
	upload := make(chan error, 1)
	go func() { upload <- c.add(t.Context(), content) }()

	_, _, err := c.Find(t.Context(), holder.Repo, d, storage.AsBlob)
	require.ErrorContains(t, err, "has not answered within 2s")
	require.Error(t, c.Err())
	require.ErrorContains(t, c.Probe(t.Context(), time.Second), "has not answered within")
	require.ErrorContains(t, <-upload, "has not answered within")

	wake()
	rig.Eventually(t, "the store is back", func() bool { return c.Probe(t.Context(), time.Minute) == nil })
	require.NoError(t, c.add(t.Context(), content))
}

func (c contract) replicasServeFromIt(t *testing.T) {
	f := startFleet(t, registrytest.Options{}, 1, "--object-store="+c.url)
	image := f.up.AddImage("app", "v1", 9*mib, 0)
	first := f.replicas[0]
	first.edit(http.MethodPut, "warmlists/base", "up.test/app:v1")
	first.requireReady("base")
	location, _, _ := strings.Cut(c.url, "?")
	require.Regexp(t, "object store "+location+" +ok\n", run(t, "larder", "status", "--server", first.Admin.URL))

	first.Kill()
	f.redis.Kill()
	f.up.Stop()
	empty := f.add()
	rig.Eventually(t, "the object store answers", func() bool { return empty.Metric("larder_object_store_up") == 1 })
	empty.Pull("app", "v1", image)
}
