package shared

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/distribution/distribution/v3/registry/storage/driver"
	"github.com/distribution/distribution/v3/registry/storage/driver/filesystem"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage/shared/internal/bucket"
)

const (
	formatVersion = 1
	formatLine    = "larder object store format %d\n"
	// lookUpTimeout is the most that the object store can delay a pull.
	lookUpTimeout = 2 * time.Second
)

// ObjectStore is the storage that replicas share. After a call has failed, the others fail at once,
// until [ObjectStore.Probe] succeeds. Every call ends at its timeout or with its context,
// even on a volume that hangs. A nil ObjectStore is always down.
type ObjectStore = Bucket

// Bucket is the first name of [ObjectStore], which new code should use. It stays the declared
// type because apidiff reports the fields of a renamed type in other packages as changed.
type Bucket struct {
	driver objectDriver
	// folder is the driver of a file:// store, and nil for a bucket.
	folder   *folderDriver
	location string
	log      *slog.Logger

	health    health
	formatted atomic.Bool // the format file has been seen
	pins      pinCache
	// missing has the digests that were last found not to be there. misses counts the times that one was added.
	missing *lru.Cache[oci.Digest, struct{}]
	misses  atomic.Int64
}

// objectDriver is a bucket or a folder. The methods of [bucket.Bucket] say what each does.
type objectDriver interface {
	Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error)
	Get(ctx context.Context, name string) ([]byte, error)
	Size(ctx context.Context, name string) (int64, error)
	List(ctx context.Context, folder string) ([]string, error)
	Walk(ctx context.Context, folder string, visit func(bucket.Object)) error
	Put(ctx context.Context, name string, content []byte) error
	Upload(ctx context.Context, name string, content io.Reader, size int64) error
	Delete(ctx context.Context, name string) error
	DeleteFolder(ctx context.Context, folder string) error
}

// ErrForeign is wrapped by the error for an object store that this Larder must not touch.
var ErrForeign = errors.New("the object store is not one that this Larder can use")

// NewObjectStore checks the URL. It contacts nobody.
func NewObjectStore(ctx context.Context, rawURL string, log *slog.Logger) (*ObjectStore, error) {
	s := &ObjectStore{
		log:     log,
		health:  health{log: log, err: errUnprobed, changedAt: time.Now()},
		pins:    pinCache{lock: semaphore.NewWeighted(1)},
		missing: bounded.NewLRU[oci.Digest, struct{}](maxMissing),
	}
	u, err := url.Parse(rawURL)
	switch {
	case err == nil && u.Scheme == "file" && u.Host == "" && u.User == nil && len(u.Path) > 1:
		files := filesystem.New(filesystem.DriverParameters{RootDirectory: u.Path, MaxThreads: maxFolderCalls})
		s.folder = newFolderDriver(files, &s.health)
		s.driver = s.folder
	case err == nil && bucket.IsURL(u):
		s.driver, err = bucket.New(ctx, u)
	default:
		err = errors.New("it must be s3://BUCKET, gs://BUCKET, azblob://CONTAINER?account=NAME or file:///FOLDER")
	}
	if err != nil {
		return nil, fmt.Errorf("--object-store: %w", err)
	}
	s.location = u.Scheme + "://" + u.Host + u.Path
	return s, nil
}

// Location is the object store's URL, without its options.
func (s *ObjectStore) Location() string { return s.location }

// Probe checks the format, writing it into an empty store, and records whether the store is up.
// Probes may overlap: the one that began last decides. While calls are stuck on a hung volume,
// most probes return the known failure at once.
func (s *ObjectStore) Probe(ctx context.Context, timeout time.Duration) error {
	anyStuck := s.folder != nil && s.folder.abandoned.Load() > 0
	if err := s.health.admitProbe(anyStuck); err != nil {
		return err
	}

	number := s.health.nextNumber()
	limited, cancel := context.WithTimeoutCause(ctx, timeout, timeoutError(timeout))
	defer cancel()
	err := s.checkFormat(limited)
	if ctx.Err() == nil {
		s.health.record(number, err, true)
	}
	return err
}

// Drain gives the calls that their callers have abandoned up to 2 s to end. Call it at shutdown.
func (s *ObjectStore) Drain() {
	if s == nil || s.folder == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookUpTimeout)
	defer cancel()
	s.folder.awaitIdle(ctx)
}

func (s *ObjectStore) checkFormat(ctx context.Context) error {
	seenBefore := s.formatted.Load()
	content, err := s.driver.Get(ctx, "/format")
	switch {
	case isAbsent(err) && seenBefore: // A volume may have been unmounted.
		return errors.New("its format file has gone; if it was emptied on purpose, restart a replica")
	case isAbsent(err):
		return s.writeFormat(ctx)
	case err != nil:
		return err
	}
	s.formatted.Store(true)

	var version int
	_, err = fmt.Sscanf(string(content), formatLine, &version)
	if err != nil || version != formatVersion {
		return fmt.Errorf("%w: its format file says %.60q, and this Larder reads format %d",
			ErrForeign, strings.TrimSpace(string(content)), formatVersion)
	}
	return nil
}

func (s *ObjectStore) writeFormat(ctx context.Context) error {
	// Larder deletes objects under its own names, so it must not adopt another program's.
	for _, folder := range []string{contentFolder, pinsFolder, uploadsFolder} {
		names, _ := s.driver.List(ctx, folder)
		if len(names) > 0 {
			return fmt.Errorf("%w: it has %s but no format file; choose another prefix", ErrForeign, folder)
		}
	}
	if err := s.driver.Put(ctx, "/format", fmt.Appendf(nil, formatLine, formatVersion)); err != nil {
		return err
	}
	s.formatted.Store(true)
	return nil
}

// do makes calls that must end within timeout, and that end early if the object store goes down.
func (s *ObjectStore) do(ctx context.Context, timeout time.Duration, calls func(context.Context) error) error {
	if s == nil {
		return errUnprobed
	}
	return s.doDuring(ctx, &s.health.untilFailure, timeout, calls)
}

func (s *ObjectStore) doDuring(
	ctx context.Context, p *period, timeout time.Duration, calls func(context.Context) error,
) error {
	ctx, leave := s.health.during(ctx, p)
	defer leave()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	limited, cancel := context.WithTimeoutCause(ctx, timeout, timeoutError(timeout))
	defer cancel()

	var err error
	if s.folder != nil { // Writing to a folder that has gone would make a new one.
		err = s.checkFormat(limited)
	}
	if err == nil {
		err = calls(limited)
	}
	if isStoreFailure(err) && ctx.Err() == nil {
		s.health.fail(err)
	}
	return err
}

// timeoutError is the failure of a call that has taken so long.
type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("the object store has not answered within %v", time.Duration(e))
}

func (timeoutError) Unwrap() error { return context.DeadlineExceeded }

// isStoreFailure reports whether err is the fault of the object store, and not of one piece of content.
func isStoreFailure(err error) bool {
	return err != nil && !isAbsent(err) && !errors.Is(err, errWrongBytes)
}

func isAbsent(err error) bool {
	_, noFile := errors.AsType[driver.PathNotFoundError](err)
	return noFile || errors.Is(err, bucket.ErrAbsent)
}

func ignoreAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}
