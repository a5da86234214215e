package shared

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/distribution/distribution/v3/registry/storage/driver"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// hangingFiles is a file system whose calls can block without regard to their context, as those to NFS do.
type hangingFiles struct {
	driver.StorageDriver
	hanging atomic.Pointer[string] // the operation that hangs
	stuck   atomic.Int64
	woken   chan struct{}
	wake    func()
}

// hang makes an operation block from now on. The empty name lets new calls pass, and leaves the stuck ones stuck.
func (h *hangingFiles) hang(operation string) { h.hanging.Store(&operation) }

func (h *hangingFiles) enter(operation string) {
	if *h.hanging.Load() == operation {
		h.stuck.Add(1)
		<-h.woken
	}
}

func (h *hangingFiles) GetContent(ctx context.Context, path string) ([]byte, error) {
	content, err := h.StorageDriver.GetContent(ctx, path)
	h.enter("get")
	return content, err
}

func (h *hangingFiles) PutContent(ctx context.Context, path string, content []byte) error {
	h.enter("put")
	return h.StorageDriver.PutContent(ctx, path, content)
}

func (h *hangingFiles) Stat(ctx context.Context, path string) (driver.FileInfo, error) {
	h.enter("stat")
	return h.StorageDriver.Stat(ctx, path)
}

func (h *hangingFiles) List(ctx context.Context, path string) ([]string, error) {
	h.enter("list")
	return h.StorageDriver.List(ctx, path)
}

func (h *hangingFiles) Delete(ctx context.Context, path string) error {
	h.enter("delete")
	return h.StorageDriver.Delete(ctx, path)
}

func (h *hangingFiles) Writer(ctx context.Context, path string, appending bool) (driver.FileWriter, error) {
	h.enter("write")
	return h.StorageDriver.Writer(ctx, path, appending)
}

func (h *hangingFiles) Reader(ctx context.Context, path string, offset int64) (io.ReadCloser, error) {
	h.enter("open")
	file, err := h.StorageDriver.Reader(ctx, path, offset)
	return hangingFile{ReadCloser: file, files: h}, err
}

type hangingFile struct {
	io.ReadCloser
	files *hangingFiles
}

func (f hangingFile) Read(p []byte) (int, error) {
	f.files.enter("read")
	return f.ReadCloser.Read(p)
}

// onHangingVolume runs a test in virtual time, where a call that never ends fails the test as a deadlock.
func onHangingVolume(t *testing.T, test func(*testing.T, volume, *hangingFiles)) {
	t.Helper()
	virtualtime.Test(t, func(t *testing.T) {
		v := newVolume(t)
		files := &hangingFiles{StorageDriver: v.folder.files, woken: make(chan struct{})}
		files.wake = sync.OnceFunc(func() {
			files.hang("")
			close(files.woken)
			synctest.Wait()
		})
		files.hang("")
		v.folder.files = files
		t.Cleanup(files.wake)
		test(t, v, files)
	})
}

// inBackground starts a call, and returns once it has ended or is blocked.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func (v volume) find(ctx context.Context, d oci.Digest) error {
	_, _, err := v.Find(ctx, app.Repo, d, storage.AsBlob)
	return err
}

func (v volume) readAll(d oci.Digest) error {
	body, err := v.Read(v.t.Context(), d, 0)
	if err != nil {
		return err
	}
	_, err = io.ReadAll(body)
	return errors.Join(err, body.Close())
}

func (v volume) writeLarge() error {
	content := contentOfEachSize[1]
	_, err := v.Write(v.t.Context(), oci.DigestOf([]byte(content)), strings.NewReader(content), int64(len(content)))
	return err
}

func (v volume) sweepAll() error {
	_, err := v.Sweep(v.t.Context(), 0, spareNothing)
	return err
}

func TestHungCallTimesOutAndTheStoreIsDownUntilTheVolumeIsBack(t *testing.T) {
	for operation, call := range map[string]func(volume, oci.Digest) error{
		"get":    func(v volume, _ oci.Digest) error { return v.Probe(v.t.Context(), time.Second) },
		"list":   func(v volume, d oci.Digest) error { return v.find(v.t.Context(), d) },
		"put":    func(v volume, d oci.Digest) error { return v.Hold(v.t.Context(), d, app) },
		"stat":   func(v volume, _ oci.Digest) error { return v.sweepAll() },
		"delete": func(v volume, d oci.Digest) error { return v.Release(v.t.Context(), app.Repo, d) },
		"write":  func(v volume, _ oci.Digest) error { return v.writeLarge() },
		"open":   volume.readAll,
		"read":   volume.readAll,
	} {
		t.Run(operation, func(t *testing.T) {
			onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
				d := v.add("content", app)
				files.hang(operation)

				require.ErrorIs(t, call(v, d), context.DeadlineExceeded)
				require.ErrorContains(t, v.Err(), "has not answered within")
				v.Drain()

				files.wake()
				require.NoError(t, v.Probe(t.Context(), time.Second))
				require.NoError(t, call(v, d))
			})
		})
	}
}

func TestCallerThatLeavesTakesTheStoreDownOnlyIfItsCallStaysStuck(t *testing.T) {
	for _, staysStuck := range []bool{false, true} {
		onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
			files.hang("list")
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			require.Error(t, v.find(ctx, first))
			require.NoError(t, v.Err())

			if !staysStuck {
				files.wake()
			}
			time.Sleep(time.Minute)
			require.Equal(t, staysStuck, v.Err() != nil)
		})
	}
}

func TestStuckCallsAreBounded(t *testing.T) {
	onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
		files.hang("get")
		var calls sync.WaitGroup
		for range 3 * maxFolderCalls {
			calls.Go(func() { _ = v.find(t.Context(), first) })
		}
		calls.Wait()
		require.EqualValues(t, maxFolderCalls, files.stuck.Load())

		files.wake()
		require.NoError(t, v.Probe(t.Context(), time.Second))
	})
}

func TestProbesOfAHungVolumeThinOutButFindItMountedAnew(t *testing.T) {
	onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
		probeFor := func(span time.Duration) {
			for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
				if v.Probe(t.Context(), time.Second) == nil {
					return
				}
			}
		}
		files.hang("get")
		probeFor(time.Hour)
		require.Error(t, v.Err())
		require.Less(t, files.stuck.Load(), int64(25))

		files.hang("")
		probeFor(time.Hour)
		require.NoError(t, v.Err())
	})
}

func TestSlowOldProbeDoesNotReplaceANewerResult(t *testing.T) {
	t.Run("old failure", func(t *testing.T) {
		onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
			files.hang("get")
			old := inBackground(func() error { return v.Probe(t.Context(), time.Second) })
			files.hang("")
			require.NoError(t, v.Probe(t.Context(), time.Second))

			require.Error(t, <-old)
			time.Sleep(time.Minute)
			require.NoError(t, v.Err())
		})
	})
	t.Run("old success", func(t *testing.T) {
		onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
			files.hang("get")
			old := inBackground(func() error { return v.Probe(t.Context(), time.Second) })
			files.hang("")
			require.NoError(t, os.Remove(v.file("format")))
			require.Error(t, v.Probe(t.Context(), time.Second))

			files.wake()
			require.NoError(t, <-old)
			require.Error(t, v.Err())
		})
	})
}

func TestOutageEndsLongCallsAndThoseThatWaitForThem(t *testing.T) {
	onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
		readPins := func() error {
			_, err := v.Pins(t.Context())
			return err
		}
		files.hang("write")
		upload := inBackground(v.writeLarge)
		files.hang("list")
		others := []<-chan error{inBackground(v.sweepAll), inBackground(readPins), inBackground(readPins)}

		require.Error(t, v.find(t.Context(), first))
		synctest.Wait()
		for _, result := range others {
			require.Len(t, result, 1)
			require.Error(t, <-result)
		}
		require.Empty(t, upload, "one slow look-up does not end an upload")

		files.hang("get")
		require.Error(t, v.Probe(t.Context(), time.Second))
		synctest.Wait()
		require.Len(t, upload, 1)
		require.Error(t, <-upload)

		files.wake()
		leftovers, err := filepath.Glob(v.file("uploads/*"))
		require.NoError(t, err)
		require.Empty(t, leftovers)
	})
}

func TestAbandonedWriteDoesNotUndoALaterOne(t *testing.T) {
	onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
		files.hang("put")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		pins := SavedPins{Pins: ListPins{"image": {Digests: []oci.Digest{first}}}}
		require.Error(t, v.SavePins(ctx, "list", pins))

		deleted := inBackground(func() error { return v.SavePins(t.Context(), "list", SavedPins{}) })
		files.wake()

		require.NoError(t, <-deleted)
		require.Empty(t, v.allPins().Digests)
	})
}

func TestAbandonedDeleteDoesNotUndoALaterUpload(t *testing.T) {
	onHangingVolume(t, func(t *testing.T, v volume, files *hangingFiles) {
		d := v.add("content", app)
		files.hang("delete")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.Error(t, v.driver.DeleteFolder(ctx, folderOf(d)))

		held := inBackground(func() error { return v.Hold(t.Context(), d, app) })
		require.Empty(t, held, "it must not be acknowledged while the delete may still go on")
		files.wake()
		require.NoError(t, <-held)
	})
}

func TestFailedReadTakesTheStoreDownButAnAbsentObjectDoesNot(t *testing.T) {
	v := newVolume(t)
	require.Error(t, v.readAll(first))
	require.NoError(t, v.Err())

	require.NoError(t, os.MkdirAll(v.file(dataOf(first)), 0o700)) // A folder opens, and cannot be read.
	require.Error(t, v.readAll(first))
	require.Error(t, v.Err())
}

func TestEachChangeIsReportedInOrder(t *testing.T) {
	v := unprobedVolume(t, t.TempDir())
	var states []bool
	v.OnChange(func(up bool) { states = append(states, up) })

	for _, format := range []string{"1", "1", "2", "2", "1"} {
		v.plant("format", "larder object store format "+format+"\n")
		_ = v.Probe(t.Context(), time.Minute)
	}

	require.Equal(t, []bool{false, true, false, true}, states)
	require.EqualValues(t, 3, v.Changes())
}
