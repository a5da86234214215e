package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/distribution/distribution/v3/registry/storage/driver"
	"github.com/distribution/distribution/v3/registry/storage/driver/filesystem"
	s3 "github.com/distribution/distribution/v3/registry/storage/driver/s3-aws"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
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
	driver driver.StorageDriver
	// folder is the driver of a file:// store, and nil for S3.
	folder *folderDriver
	log    *slog.Logger

	health    health
	formatted atomic.Bool // the format file has been seen
	pins      pinCache
	// missing has the digests that were last found not to be there. misses counts the times that one was added.
	missing *lru.Cache[oci.Digest, struct{}]
	misses  atomic.Int64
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
	case err == nil && u.User != nil:
		err = errors.New("give the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL")
	case err == nil && u.Scheme == "file" && u.Host == "" && len(u.Path) > 1:
		files := filesystem.New(filesystem.DriverParameters{RootDirectory: u.Path, MaxThreads: maxFolderCalls})
		s.folder = newFolderDriver(files, &s.health)
		s.driver = s.folder
	case err == nil && u.Scheme == "s3" && u.Host != "":
		s.driver, err = s3Driver(ctx, u)
	default:
		err = errors.New("it must be s3://BUCKET[/PREFIX][?OPTIONS] or file:///FOLDER")
	}
	if err != nil {
		return nil, fmt.Errorf("--object-store: %w", err)
	}
	return s, nil
}

func s3Driver(ctx context.Context, u *url.URL) (driver.StorageDriver, error) {
	query := u.Query()
	known := []string{"endpoint", "path-style", "region"}
	for option := range query {
		if !slices.Contains(known, option) {
			return nil, fmt.Errorf("unknown option %q: the options are %s", option, strings.Join(known, ", "))
		}
	}
	endpoint := query.Get("endpoint")
	pathStyle, err := strconv.ParseBool(cmp.Or(query.Get("path-style"), strconv.FormatBool(endpoint != "")))
	if err != nil {
		return nil, errors.New("path-style must be true or false")
	}
	return s3.New(ctx, s3.DriverParameters{
		Bucket:         u.Host,
		RootDirectory:  u.Path,
		Region:         cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), "us-east-1"),
		RegionEndpoint: endpoint,
		ForcePathStyle: pathStyle,
		Secure:         true,
		V4Auth:         true,
		ChunkSize:      8 << 20,
		StorageClass:   "NONE",
		ObjectACL:      "bucket-owner-full-control",
	})
}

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
	content, err := s.driver.GetContent(ctx, "/format")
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
	if err := s.driver.PutContent(ctx, "/format", fmt.Appendf(nil, formatLine, formatVersion)); err != nil {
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
	_, absent := errors.AsType[driver.PathNotFoundError](err)
	return absent
}

func ignoreAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}

// walk visits the files under a folder, which need not exist.
func (s *ObjectStore) walk(ctx context.Context, folder string, visit func(driver.FileInfo)) error {
	var options []func(*driver.WalkOptions)
	if s.folder == nil {
		// The driver would start after the store's prefix, to which SeaweedFS answers with nothing.
		options = append(options, driver.WithStartAfterHint(folder+"/-"))
	}
	return ignoreAbsent(s.driver.Walk(ctx, folder, func(info driver.FileInfo) error {
		if !info.IsDir() {
			visit(info)
		}
		return nil
	}, options...))
}
