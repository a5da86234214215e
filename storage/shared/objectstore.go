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
	"sync"
	"time"

	"github.com/distribution/distribution/v3/registry/storage/driver"
	"github.com/distribution/distribution/v3/registry/storage/driver/filesystem"
	s3 "github.com/distribution/distribution/v3/registry/storage/driver/s3-aws"
)

const (
	bucketFormat     = 1
	bucketFormatLine = "larder object store format %d\n"
	// lookUpPatience is the most that the object store can delay a pull.
	lookUpPatience = 2 * time.Second
)

// ObjectStore is the storage that replicas share. After a call has failed, the others fail at once,
// until [ObjectStore.Probe] succeeds. A nil ObjectStore is always down.
type ObjectStore = Bucket

// Bucket is the first name of [ObjectStore], which new code should use. It stays the declared
// type because apidiff reports the fields of a renamed type in other packages as changed.
type Bucket struct {
	driver driver.StorageDriver
	// staged is set where a file shows while it is being written.
	staged bool
	log    *slog.Logger

	mu        sync.Mutex
	trouble   error
	changes   int64
	formatted bool // the format file has been seen
	pins      pinCache
}

// ErrForeign is wrapped by the error for an object store that this Larder must not touch.
var ErrForeign = errors.New("the object store is not one that this Larder can use")

var errUnprobed = errors.New("the object store has not answered yet")

// NewObjectStore checks the URL. It contacts nobody.
func NewObjectStore(ctx context.Context, rawURL string, log *slog.Logger) (*ObjectStore, error) {
	s := &ObjectStore{log: log, trouble: errUnprobed}
	u, err := url.Parse(rawURL)
	switch {
	case err == nil && u.User != nil:
		err = errors.New("give the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the URL")
	case err == nil && u.Scheme == "file" && u.Host == "" && len(u.Path) > 1:
		s.driver, s.staged = filesystem.New(filesystem.DriverParameters{RootDirectory: u.Path, MaxThreads: 100}), true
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
	query, known := u.Query(), []string{"endpoint", "path-style", "region"}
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
		Bucket: u.Host, RootDirectory: u.Path, Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), "us-east-1"),
		RegionEndpoint: endpoint, ForcePathStyle: pathStyle, Secure: true, V4Auth: true,
		ChunkSize: 8 << 20, StorageClass: "NONE", ObjectACL: "bucket-owner-full-control",
	})
}

// Err says why the object store is not in use, or is nil.
func (s *ObjectStore) Err() error {
	if s == nil {
		return errUnprobed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}

// Changes counts the times that the object store has gone or come back.
func (s *ObjectStore) Changes() int64 {
	if s == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changes
}

// Probe checks the format, writing it into an empty store, and puts the store to use.
func (s *ObjectStore) Probe(ctx context.Context, patience time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := s.checkFormat(limited)
	if ctx.Err() == nil {
		s.setTrouble(err)
	}
	return err
}

func (s *ObjectStore) checkFormat(ctx context.Context) error {
	content, err := s.driver.GetContent(ctx, "/format")
	s.mu.Lock()
	vanished := s.formatted && isAbsent(err)
	s.formatted = s.formatted || err == nil
	s.mu.Unlock()
	if vanished { // A volume may have been unmounted.
		return errors.New("its format file has gone; if it was emptied on purpose, restart a replica")
	}
	if isAbsent(err) {
		// Larder deletes objects under its own names, so it must not adopt another program's.
		for _, folder := range []string{contentFolder, pinsFolder, uploadsFolder} {
			if names, _ := s.driver.List(ctx, folder); len(names) > 0 {
				return fmt.Errorf("%w: it has %s but no format file; choose another prefix", ErrForeign, folder)
			}
		}
		if err := s.driver.PutContent(ctx, "/format", fmt.Appendf(nil, bucketFormatLine, bucketFormat)); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.formatted = true
		return nil
	} else if err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(string(content), bucketFormatLine, &version); err != nil || version != bucketFormat {
		return fmt.Errorf("%w: its format file says %.60q, and this Larder reads format %d", ErrForeign, strings.TrimSpace(string(content)), bucketFormat)
	}
	return nil
}

func (s *ObjectStore) setTrouble(err error) {
	s.mu.Lock()
	before := s.trouble
	if s.trouble = err; (before == nil) != (err == nil) {
		s.changes++
	}
	s.mu.Unlock()
	switch first := errors.Is(before, errUnprobed); {
	case err != nil && (before == nil || first):
		s.log.Error("the object store cannot be used; pulls go on without it", "cause", err)
	case err == nil && before != nil && !first:
		s.log.Info("the object store is back")
	}
}

// do makes calls that must end within patience.
func (s *ObjectStore) do(ctx context.Context, patience time.Duration, calls func(context.Context) error) error {
	if err := s.Err(); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var err error
	if s.staged { // Writing to a folder that has gone would make a new one.
		err = s.checkFormat(limited)
	}
	if err == nil {
		err = calls(limited)
	}
	if err != nil && !isAbsent(err) && !errors.Is(err, errWrongBytes) && ctx.Err() == nil {
		s.setTrouble(err)
	}
	return err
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
	if !s.staged {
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
