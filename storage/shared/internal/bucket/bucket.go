// Package bucket keeps named objects in S3, Azure Blob Storage or Google Cloud Storage.
//
// A name starts with a slash, like a path, and is kept under the prefix of the bucket's URL.
// Every call ends with its context.
package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	// pageSize is the most that S3 lists at once.
	pageSize = 1000

	// An upload holds one part in memory. S3 takes at most maxParts, and Azure five times as many.
	minPartSize = 8 << 20
	maxParts    = 10_000

	// Retries are quick, since a pull waits for a look-up.
	firstRetryDelay = 50 * time.Millisecond
	maxRetryDelay   = 400 * time.Millisecond
)

// ErrAbsent is wrapped by the error for an object that is not there.
var ErrAbsent = errors.New("no such object")

// errPastTheEnd is a service's answer to a read from an offset that has no byte.
var errPastTheEnd = errors.New("the offset is past the end")

// Object is an entry of a listing.
type Object struct {
	Name     string
	Size     int64
	Modified time.Time
}

// service is one vendor's API. It calls an object's full name its key.
type service interface {
	open(ctx context.Context, key string, offset int64) (io.ReadCloser, error)
	size(ctx context.Context, key string) (int64, error)
	list(ctx context.Context, keyPrefix string, visit func(Object)) error
	put(ctx context.Context, key string, content []byte) error
	upload(ctx context.Context, key string, content io.Reader, size int64) error
	remove(ctx context.Context, key string) error
	// explain shortens an error of the vendor's library, and turns it into one of this package's where it can.
	explain(err error) error
}

// Bucket is a bucket or a container, or the part of one under a prefix.
type Bucket struct {
	service service
	prefix  string // empty, or ends with a slash
}

func (b *Bucket) key(name string) string { return b.prefix + strings.TrimPrefix(name, "/") }

func (b *Bucket) failure(ctx context.Context, action, name string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%s %s: %w", action, b.key(name), b.service.explain(err))
}

// Open reads an object from an offset on.
func (b *Bucket) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	body, err := b.service.open(ctx, b.key(name), offset)
	err = b.failure(ctx, "reading", name, err)
	if errors.Is(err, errPastTheEnd) {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return body, err
}

// Get reads a small object.
func (b *Bucket) Get(ctx context.Context, name string) ([]byte, error) {
	body, err := b.Open(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	defer body.Close() //nolint:errcheck // Only read.
	content, err := io.ReadAll(body)
	return content, b.failure(ctx, "reading", name, err)
}

// Size gives an object's size.
func (b *Bucket) Size(ctx context.Context, name string) (int64, error) {
	size, err := b.service.size(ctx, b.key(name))
	return size, b.failure(ctx, "looking up", name, err)
}

// Walk visits the objects under a folder, at any depth.
func (b *Bucket) Walk(ctx context.Context, folder string, visit func(Object)) error {
	err := b.service.list(ctx, b.key(folder)+"/", func(o Object) {
		if strings.HasSuffix(o.Name, "/") {
			return // Some programs mark a folder with an empty object.
		}
		o.Name = "/" + strings.TrimPrefix(o.Name, b.prefix)
		visit(o)
	})
	return b.failure(ctx, "listing", folder, err)
}

// List gives the names of the objects under a folder. With an error it gives those that it has seen.
func (b *Bucket) List(ctx context.Context, folder string) ([]string, error) {
	var names []string
	err := b.Walk(ctx, folder, func(o Object) { names = append(names, o.Name) })
	return names, err
}

// Put writes a small object.
func (b *Bucket) Put(ctx context.Context, name string, content []byte) error {
	return b.failure(ctx, "writing", name, b.service.put(ctx, b.key(name), content))
}

// Upload streams content into an object, which shows only if content ends with [io.EOF].
func (b *Bucket) Upload(ctx context.Context, name string, content io.Reader, size int64) error {
	return b.failure(ctx, "uploading", name, b.service.upload(ctx, b.key(name), content, size))
}

// Delete removes an object, if it is there.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	err := b.failure(ctx, "deleting", name, b.service.remove(ctx, b.key(name)))
	if errors.Is(err, ErrAbsent) {
		return nil
	}
	return err
}

// DeleteFolder removes the objects under a folder one by one, since not every store has a batch delete.
func (b *Bucket) DeleteFolder(ctx context.Context, folder string) error {
	names, err := b.List(ctx, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := b.Delete(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// inParts calls send with each part of content, which fits in maxParts whatever its size.
func inParts(content io.Reader, size int64, send func(part []byte) error) error {
	partSize := max(minPartSize, (size+maxParts-1)/maxParts)
	// The spare room lets ReadFrom find the end without growing the buffer.
	part := bytes.NewBuffer(make([]byte, 0, partSize+bytes.MinRead))
	for {
		part.Reset()
		if _, err := part.ReadFrom(io.LimitReader(content, partSize)); err != nil {
			return err
		}
		if part.Len() == 0 {
			return nil
		}
		if err := send(part.Bytes()); err != nil {
			return err
		}
	}
}

func rangeFrom(offset int64) string { return fmt.Sprintf("bytes=%d-", offset) }
