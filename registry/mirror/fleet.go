package mirror

import (
	"context"
	"io"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// Fleet is the other places where content may be: replicas and the object store.
// It reports no errors, since the upstream is always there to fall back on.
type Fleet interface {
	// Claim returns a copy, which may still be growing, or nil if the upstream must
	// be asked. Until release, other replicas get the content from this one.
	Claim(ctx context.Context, want Want) (c *Copy, release func())
	// Find returns a complete copy, or nil. Shelved does so for the object store alone.
	Find(ctx context.Context, want Want) *Copy
	Shelved(ctx context.Context, want Want) *Copy
	// Keep passes a new holding on to the object store, in the background.
	Keep(d oci.Digest, h storage.Holding)

	// ClaimTag returns what the upstream has told some replica, and how much longer
	// that is trusted. If d is empty, the caller asks and then calls tell, with "" for a failure.
	ClaimTag(
		ctx context.Context, name storage.TagName, ttl time.Duration,
	) (d oci.Digest, left time.Duration, tell func(oci.Digest))
	// RecallTag returns what the others would fall back on.
	RecallTag(ctx context.Context, name storage.TagName) storage.Tag
}

// Want asks for content on behalf of a repository.
type Want struct {
	Repo   oci.Repo
	Digest oci.Digest
	Role   storage.Role
	// Accept selects the holdings under which a copy is of use.
	Accept func(storage.Holding) bool
}

// Copy is content that is held elsewhere. Its bytes are not to be trusted.
type Copy struct {
	Size     int64 // or UnknownSize
	Holdings []storage.Holding
	// Open reads from an offset on, if the bytes still have a holding that accept
	// takes. A read that stalls fails.
	Open func(ctx context.Context, offset int64, accept func(storage.Holding) bool) (io.ReadCloser, error)
	// Avoid keeps the copy from being offered for a while. Doubt also has its bytes checked.
	Avoid, Doubt func()
}

type alone struct{}

func (alone) Claim(context.Context, Want) (*Copy, func())            { return nil, func() {} }
func (alone) Find(context.Context, Want) *Copy                       { return nil }
func (alone) Shelved(context.Context, Want) *Copy                    { return nil }
func (alone) Keep(oci.Digest, storage.Holding)                       {}
func (alone) RecallTag(context.Context, storage.TagName) storage.Tag { return storage.Tag{} }
func (alone) ClaimTag(context.Context, storage.TagName, time.Duration) (oci.Digest, time.Duration, func(oci.Digest)) {
	return "", 0, func(oci.Digest) {}
}
