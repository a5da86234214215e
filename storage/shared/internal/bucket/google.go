package bucket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	gcs "google.golang.org/api/storage/v1"
)

const (
	googleEndpoint = "https://storage.googleapis.com"
	binaryType     = "application/octet-stream"
)

// googleService is a bucket of Google Cloud Storage, through its JSON API.
type googleService struct {
	objects *gcs.ObjectsService
	bucket  string
}

func newGoogle(ctx context.Context, at location) (service, error) {
	endpoint := cmp.Or(at.endpoint, googleEndpoint)
	client := new(http.Client)
	if strings.HasPrefix(endpoint, "https://") { // A token never goes out in the clear.
		client.Transport = &googleLogin{next: http.DefaultTransport}
	}
	api, err := gcs.NewService(ctx, option.WithHTTPClient(client), option.WithEndpoint(endpoint+"/storage/v1/"))
	if err != nil {
		return nil, err
	}
	return googleService{objects: api.Objects, bucket: at.bucket}, nil
}

// googleLogin adds the token of the application default credentials to each request.
type googleLogin struct {
	next http.RoundTripper

	mu       sync.Mutex
	identity *auth.Credentials
}

func (l *googleLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	token, err := l.token(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, fmt.Errorf("logging in to Google Cloud: %w", err)
	}
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+token.Value)
	return l.next.RoundTrip(req)
}

func (l *googleLogin) token(ctx context.Context) (*auth.Token, error) {
	identity, err := l.findIdentity()
	if err != nil {
		return nil, err
	}
	return identity.Token(ctx)
}

// findIdentity runs at the first request, since it may ask the metadata server.
func (l *googleLogin) findIdentity() (_ *auth.Credentials, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.identity == nil {
		options := &credentials.DetectOptions{Scopes: []string{gcs.DevstorageReadWriteScope}}
		l.identity, err = credentials.DetectDefault(options)
	}
	return l.identity, err
}

// retrying repeats a call while the store asks for that. The library does so only for the parts of an upload.
func retrying[T any](ctx context.Context, call func(...googleapi.CallOption) (T, error)) (reply T, err error) {
	attempt := func(context.Context, gax.CallSettings) (err error) {
		reply, err = call()
		return err
	}
	err = gax.Invoke(ctx, attempt, gax.WithRetry(func() gax.Retryer {
		return gax.OnHTTPCodes(gax.Backoff{Initial: firstRetryDelay, Max: maxRetryDelay},
			http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable)
	}))
	return reply, err
}

func (g googleService) open(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	call := g.objects.Get(g.bucket, key).Context(ctx)
	if offset > 0 {
		call.Header().Set("Range", rangeFrom(offset))
	}
	reply, err := retrying(ctx, call.Download)
	if err != nil {
		return nil, orAbsent(err)
	}
	return reply.Body, nil
}

func (g googleService) size(ctx context.Context, key string) (int64, error) {
	object, err := retrying(ctx, g.objects.Get(g.bucket, key).Context(ctx).Do)
	if err != nil {
		return 0, orAbsent(err)
	}
	return int64(object.Size), nil //nolint:gosec // No object has 8 EiB.
}

func (g googleService) list(ctx context.Context, keyPrefix string, visit func(Object)) error {
	call := g.objects.List(g.bucket).Context(ctx).Prefix(keyPrefix).MaxResults(pageSize)
	call.Fields("nextPageToken", "items(name,size,updated)")
	for {
		page, err := retrying(ctx, call.Do)
		if err != nil {
			return err
		}
		for _, o := range page.Items {
			modified, err := time.Parse(time.RFC3339, o.Updated)
			if err != nil {
				return err
			}
			visit(Object{Name: o.Name, Size: int64(o.Size), Modified: modified}) //nolint:gosec // No object has 8 EiB.
		}
		if page.NextPageToken == "" {
			return nil
		}
		call.PageToken(page.NextPageToken)
	}
}

func (g googleService) put(ctx context.Context, key string, content []byte) error {
	const inOneRequest = 0
	_, err := retrying(ctx, func(...googleapi.CallOption) (*gcs.Object, error) {
		return g.insert(ctx, key, bytes.NewReader(content), inOneRequest).Do()
	})
	return err
}

// upload needs no larger parts for a larger object, since their number has no limit.
func (g googleService) upload(ctx context.Context, key string, content io.Reader, _ int64) error {
	_, err := g.insert(ctx, key, content, minPartSize).Do()
	return err
}

func (g googleService) insert(ctx context.Context, key string, content io.Reader, partSize int) *gcs.ObjectsInsertCall {
	call := g.objects.Insert(g.bucket, &gcs.Object{Name: key}).Context(ctx)
	return call.Media(content, googleapi.ChunkSize(partSize), googleapi.ContentType(binaryType))
}

func (g googleService) remove(ctx context.Context, key string) error {
	_, err := retrying(ctx, func(...googleapi.CallOption) (struct{}, error) {
		return struct{}{}, g.objects.Delete(g.bucket, key).Context(ctx).Do()
	})
	return orAbsent(err)
}

// orAbsent is for calls about one object. For the others, 404 means that there is no such bucket.
func orAbsent(err error) error {
	if answer, answered := errors.AsType[*googleapi.Error](err); answered && answer.Code == http.StatusNotFound {
		return ErrAbsent
	}
	return err
}

func (googleService) explain(err error) error {
	answer, answered := errors.AsType[*googleapi.Error](err)
	switch {
	case !answered:
		return err
	case answer.Code == http.StatusRequestedRangeNotSatisfiable:
		return errPastTheEnd
	case answer.Code == http.StatusNotFound:
		return errors.New("the store answered 404: the bucket does not exist, or the endpoint is wrong")
	default:
		return fmt.Errorf("the store answered %d: %s", answer.Code, cmp.Or(answer.Message, http.StatusText(answer.Code)))
	}
}
