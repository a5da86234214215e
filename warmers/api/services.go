package api

import (
	"context"
	"io"
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/paging"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/files"
	"github.com/larder/larder/warmers/preflight"
)

// listService is what the routes for warm lists need of a [warmers.Warmer].
type listService interface {
	Find(partial warmers.Key) (warmers.Key, error)
	Status(ctx context.Context, key warmers.Key, wait time.Duration) (warmers.Status, error)
	Statuses() []warmers.Status
	LastStatuses() []warmers.Status
	SkippedFiles() []files.Skipped
	Put(key warmers.Key, spec warmers.Spec, expect warmers.Precondition) (warmers.Status, bool, error)
	Refresh(key warmers.Key) error
	Delete(key warmers.Key, expect warmers.Precondition) error
	Export(ctx context.Context, key warmers.Key) (func(io.Writer) error, error)
	Import(ctx context.Context, key warmers.Key, stream io.Reader) error
}

// cacheService is what the routes for the cache need of it.
type cacheService interface {
	Images(ctx context.Context) []warmers.CachedImage
	SearchCache(ctx context.Context, text string, page paging.Page) catalog.Found
	CachedRepository(ctx context.Context, repo oci.Repo, text string, page paging.Page) catalog.Repository
	Purge(ctx context.Context, ref oci.Reference) (int64, error)
	ExportImage(ctx context.Context, ref oci.Reference) (func(io.Writer) error, error)
	Verify(ctx context.Context) (storage.Verification, error)
}

// checkService is what the route for checks needs of it.
type checkService interface {
	DefaultPlatforms() []oci.Platform
	NewChecker(options preflight.Options, keyring upstream.Keyring) *warmers.Checker
	Holds(ctx context.Context, ref oci.Reference, options preflight.Options, keyring upstream.Keyring) bool
}

// tagService is what the routes for tags need of it.
type tagService interface {
	TagHistory(ctx context.Context, of oci.Reference) []moves.Tag
	HeldMoves() []moves.Tag
	LastMove(tag storage.TagName) *moves.Move
	AcceptMove(ctx context.Context, ref oci.Reference) error
	Notify(tags []oci.Reference) error
}
