package shared

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/distribution/distribution/v3/registry/storage/driver"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/storage/shared/internal/bucket"
)

// maxFolderCalls bounds the file system calls under way, stuck ones included.
const maxFolderCalls = 100

var digestFolder = regexp.MustCompile(`^` + contentFolder + `/[^/]+/[^/]+`)

// folderDriver makes a file system driver obey contexts. A call to a hung NFS volume cannot be
// interrupted, so each call runs in a goroutine of its own, which the caller can abandon.
type folderDriver struct {
	files  driver.StorageDriver
	health *health
	slots  *semaphore.Weighted
	// abandoned counts the calls that still run although their caller has left.
	abandoned atomic.Int64

	mu       sync.Mutex
	changing map[string]chan struct{} // by path; closed when the change ends
}

func newFolderDriver(files driver.StorageDriver, health *health) *folderDriver {
	return &folderDriver{
		files:    files,
		health:   health,
		slots:    semaphore.NewWeighted(maxFolderCalls),
		changing: map[string]chan struct{}{},
	}
}

// detach returns the result of call, or the cause of ctx if that ends first.
// In that case discard, unless nil, gets the value of a call that succeeds later.
func detach[T any](ctx context.Context, f *folderDriver, call func() (T, error), discard func(T)) (T, error) {
	var none T
	number := f.health.nextNumber()
	if f.slots.Acquire(ctx, 1) != nil {
		return none, context.Cause(ctx)
	}

	var value T
	var err error
	delivered := make(chan struct{})
	callerLeft := make(chan func(), 1) // carries what to call when the call ends
	background.Go(func() {
		defer f.slots.Release(1)
		err = background.Catch(func() (err error) {
			value, err = call()
			return err
		})
		select {
		case delivered <- struct{}{}:
		case ended := <-callerLeft:
			defer ended()
			if err == nil && discard != nil {
				discard(value)
			}
		}
	})

	select {
	case <-delivered:
		return value, err
	case <-ctx.Done():
		callerLeft <- f.abandon(number)
		return none, context.Cause(ctx)
	}
}

// abandon counts a call whose caller has left, until ended is called. A caller
// may leave for its own reasons, so the store is down only if the call stays stuck,
// and no probe that began after the call has succeeded.
func (f *folderDriver) abandon(number int64) (ended func()) {
	f.abandoned.Add(1)
	stuck := time.AfterFunc(lookUpTimeout, func() { f.health.record(number, timeoutError(lookUpTimeout), false) })
	return func() {
		stuck.Stop()
		f.abandoned.Add(-1)
	}
}

// run is [detach] for a call that returns no value.
func (f *folderDriver) run(ctx context.Context, call func() error) error {
	_, err := detach(ctx, f, func() (struct{}, error) { return struct{}{}, call() }, nil)
	return err
}

// change runs a call that changes path, after the earlier changes there.
func (f *folderDriver) change(ctx context.Context, path string, call func() error) error {
	return f.run(ctx, func() error { return f.inTurn(ctx, path, call) })
}

// inTurn waits for an earlier change, which might have been abandoned and would otherwise undo this one
// when it goes on. A digest's files take turns together, since its folder is deleted as a whole.
func (f *folderDriver) inTurn(ctx context.Context, path string, call func() error) error {
	path = cmp.Or(digestFolder.FindString(path), path)
	done := make(chan struct{})
	f.mu.Lock()
	earlier := f.changing[path]
	f.changing[path] = done
	f.mu.Unlock()
	defer f.endTurn(path, done)

	if earlier != nil {
		<-earlier
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return call()
}

func (f *folderDriver) endTurn(path string, done chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changing[path] == done {
		delete(f.changing, path)
	}
	close(done)
}

// awaitIdle waits until no call is under way, or ctx ends.
func (f *folderDriver) awaitIdle(ctx context.Context) {
	if f.slots.Acquire(ctx, maxFolderCalls) == nil {
		f.slots.Release(maxFolderCalls)
	}
}

func (f *folderDriver) Get(ctx context.Context, name string) ([]byte, error) {
	return detach(ctx, f, func() ([]byte, error) { return f.files.GetContent(ctx, name) }, nil)
}

func (f *folderDriver) stat(ctx context.Context, name string) (driver.FileInfo, error) {
	return detach(ctx, f, func() (driver.FileInfo, error) { return f.files.Stat(ctx, name) }, nil)
}

func (f *folderDriver) Size(ctx context.Context, name string) (int64, error) {
	info, err := f.stat(ctx, name)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *folderDriver) List(ctx context.Context, folder string) ([]string, error) {
	names, err := detach(ctx, f, func() ([]string, error) { return f.files.List(ctx, folder) }, nil)
	return names, ignoreAbsent(err)
}

// Walk goes through List and stat, so that visit runs in the caller's goroutine.
func (f *folderDriver) Walk(ctx context.Context, folder string, visit func(bucket.Object)) error {
	names, err := f.List(ctx, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		info, err := f.stat(ctx, name)
		switch {
		case isAbsent(err): // Another replica has just deleted it.
		case err != nil:
			return err
		case info.IsDir():
			if err := f.Walk(ctx, name, visit); err != nil {
				return err
			}
		default:
			visit(bucket.Object{Name: name, Size: info.Size(), Modified: info.ModTime()})
		}
	}
	return nil
}

func (f *folderDriver) Put(ctx context.Context, name string, content []byte) error {
	return f.change(ctx, name, func() error { return f.files.PutContent(ctx, name, content) })
}

func (f *folderDriver) Upload(ctx context.Context, name string, content io.Reader, _ int64) error {
	lent := &lentReader{reader: content}
	defer lent.takeBack()
	return f.run(ctx, func() error {
		// A file shows while it is being written, so it gets its name last.
		staged := uploadsFolder + "/" + rand.Text()
		if err := f.write(ctx, staged, lent); err != nil {
			return err
		}
		return f.inTurn(ctx, name, func() error { return f.files.Move(ctx, staged, name) })
	})
}

// write leaves no file if it fails. It can hang.
func (f *folderDriver) write(ctx context.Context, name string, content io.Reader) error {
	w, err := f.files.Writer(ctx, name, false)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, content)
	if err == nil {
		err = w.Commit(ctx)
	}
	if err != nil {
		_ = w.Cancel(context.WithoutCancel(ctx))
		_ = w.Close()
		return err
	}
	return w.Close()
}

func (f *folderDriver) Delete(ctx context.Context, name string) error {
	return ignoreAbsent(f.change(ctx, name, func() error { return f.files.Delete(ctx, name) }))
}

func (f *folderDriver) DeleteFolder(ctx context.Context, folder string) error {
	return f.Delete(ctx, folder)
}

func (f *folderDriver) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	open := func() (io.ReadCloser, error) { return f.files.Reader(ctx, name, offset) }
	file, err := detach(ctx, f, open, func(file io.ReadCloser) { _ = file.Close() })
	if err != nil {
		return nil, err
	}
	return &folderReader{ctx: ctx, folder: f, file: file}, nil
}

// folderReader is an open file whose reads end with ctx.
type folderReader struct {
	ctx    context.Context
	folder *folderDriver
	file   io.ReadCloser
	// buffer keeps an abandoned read out of the caller's memory. No other read follows that one.
	buffer []byte
}

func (r *folderReader) Read(p []byte) (int, error) {
	if len(r.buffer) < len(p) {
		r.buffer = make([]byte, len(p))
	}
	buffer := r.buffer[:len(p)]
	n, err := detach(r.ctx, r.folder, func() (int, error) { return r.file.Read(buffer) }, nil)
	return copy(p, buffer[:n]), err
}

// Close does not wait, since closing can hang too and cannot lose data.
func (r *folderReader) Close() error {
	background.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), lookUpTimeout)
		defer cancel()
		_ = r.folder.run(ctx, r.file.Close) // If no slot comes free, the garbage collector closes the file.
	})
	return nil
}

// lentReader lends a reader to a call that may be abandoned.
type lentReader struct {
	mu     sync.Mutex
	reader io.Reader // nil once it has been taken back
}

func (l *lentReader) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reader == nil {
		return 0, io.ErrClosedPipe
	}
	return l.reader.Read(p)
}

func (l *lentReader) takeBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reader = nil
}
