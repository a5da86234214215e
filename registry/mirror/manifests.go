package mirror

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	// Together these bound the manifests in memory to 32 MiB; typical ones take 4 MiB.
	maxBodies   = 2048
	maxBodySize = 16 << 10
	// touchEvery spaces out the refreshing of a popular manifest's blobs.
	touchEvery = time.Second
	maxNamed   = 16 << 10
)

// manifestBody is a verified manifest.
type manifestBody struct {
	bytes   []byte
	links   []link
	touched atomic.Int64 // Unix nanoseconds
}

type link struct {
	digest oci.Digest
	size   int64
}

// Manifest returns the manifest with the given digest.
func (r Repo) Manifest(ctx context.Context, d oci.Digest) (oci.Manifest, Outcome, error) {
	if m, ok := r.heldManifest(d); ok {
		return m, Hit, nil
	}
	fetch := func(ctx context.Context) (oci.Manifest, error) { return r.fetchManifest(ctx, d) }
	call := share(retry.ForClient(ctx), r, &r.mirror.manifestFetches, r.key(d), fetch)
	m, err := await(ctx, r, call, false)
	return m, Miss, err
}

func (r Repo) fetchManifest(ctx context.Context, d oci.Digest) (oci.Manifest, error) {
	if m, ok := r.heldManifest(d); ok {
		return m, nil
	}
	m, haveCopy := r.openManifest(d)
	if haveCopy && r.mirror.named.Contains(r.key(d)) {
		r.keepManifest(m)
		return m, nil
	}
	want := r.certain(d, storage.AsManifest)
	c, release := r.mirror.fleet.Claim(ctx, want)
	defer release()
	if m, ok := r.copyManifest(ctx, want, c); ok {
		return m, nil
	}
	return r.askForManifest(ctx, oci.Reference{Repo: r.name, Digest: d}, haveCopy, r.origin.Manifest)
}

type getManifest func(context.Context, oci.Reference) (oci.Manifest, error)

// askForManifest gets the upstream's answer for ref and keeps it. When the body
// is likely to be here already, a HEAD goes first and saves the quota of a GET.
func (r Repo) askForManifest(
	ctx context.Context, ref oci.Reference, likelyHere bool, get getManifest,
) (oci.Manifest, error) {
	if likelyHere {
		d, err := r.origin.Resolve(ctx, ref)
		if err != nil {
			return oci.Manifest{}, err
		}
		if m, ok := r.RecallManifest(ctx, d); ok {
			return m, nil
		}
		if m, ok := r.openManifest(d); ok {
			r.keepManifest(m)
			return m, nil
		}
	}
	m, err := get(ctx, ref)
	if err == nil {
		r.keepManifest(m)
	}
	return m, err
}

func (r Repo) keepManifest(m oci.Manifest) { r.holdManifest(m, r.holding(m.MediaType)) }

func (r Repo) holdManifest(m oci.Manifest, h storage.Holding) {
	if _, held := r.heldManifest(m.Digest); held {
		return
	}
	store := r.mirror.store
	defer r.mirror.fleet.Keep(m.Digest, h)
	defer r.growPins(m.Digest)
	r.mirror.noteLinks(r.key(m.Digest), linksOf(m.Body))
	if _, intact := r.mirror.manifestBody(r.key(m.Digest)); intact && store.Hold(m.Digest, h) {
		return
	}
	err := store.Put(m.Digest, m.Body, h)
	if errors.Is(err, storage.ErrFilling) {
		store.Hold(m.Digest, h)
	} else if err != nil && !errors.Is(err, storage.ErrReadOnly) {
		r.mirror.log.Warn("serving a manifest uncached", "repo", r.name, "digest", m.Digest, "cause", err)
	}
}

func (r Repo) heldManifest(d oci.Digest) (oci.Manifest, bool) {
	h, ok := r.mirror.store.Holding(r.name, d, storage.AsManifest)
	if !ok || !r.mayRead(h) {
		return oci.Manifest{}, false
	}
	return r.mirror.manifestOf(r.key(d), h)
}

// openManifest finds a manifest that any repository holds openly.
func (r Repo) openManifest(d oci.Digest) (oci.Manifest, bool) {
	h, ok := r.mirror.store.OpenHolding(d, storage.AsManifest)
	if !ok {
		return oci.Manifest{}, false
	}
	return r.mirror.manifestOf(contentKey{repo: h.Repo, digest: d}, h)
}

func (m *Mirror) manifestOf(key contentKey, h storage.Holding) (oci.Manifest, bool) {
	body, ok := m.manifestBody(key)
	if !ok {
		return oci.Manifest{}, false
	}
	now := time.Now().UnixNano()
	last := body.touched.Load()
	due := now-last > int64(touchEvery)
	if due && body.touched.CompareAndSwap(last, now) {
		m.noteLinks(key, body.links)
	}
	return oci.Manifest{MediaType: h.MediaType, Digest: key.digest, Body: body.bytes}, true
}

// noteLinks prepares for the rest of a pull, which spans several requests: what
// the manifest names is kept from eviction, and known to belong to its repository.
func (m *Mirror) noteLinks(manifest contentKey, links []link) {
	m.recentHosts.note(manifest.repo)
	for _, l := range links {
		m.store.Touch(l.digest)
		m.named.Add(contentKey{repo: manifest.repo, digest: l.digest, private: manifest.private}, l.size)
	}
}

func linksOf(body []byte) (links []link) {
	found, _ := oci.Manifest{Body: body}.Links() // An opaque manifest has none.
	for _, d := range append(found.Blobs(), found.Manifests...) {
		links = append(links, link{digest: d.Digest, size: d.Size})
	}
	return links
}

func (m *Mirror) manifestBody(key contentKey) (*manifestBody, bool) {
	if body, ok := m.bodies.Get(key); ok {
		return body, true
	}
	d := key.digest
	file, err := m.store.Read(d)
	if err != nil {
		return nil, false
	}
	defer file.Close() //nolint:errcheck // Only read.
	if file.Size > oci.MaxManifestSize {
		return nil, false
	}
	body := &manifestBody{bytes: make([]byte, file.Size)}
	_, err = io.ReadFull(file, body.bytes)
	if err == nil && d.Algorithm().FromBytes(body.bytes) != d {
		err = errors.New("its bytes no longer match its digest")
	}
	if err != nil {
		file.Discard(err)
		return nil, false
	}
	body.links = linksOf(body.bytes)
	if file.Size <= maxBodySize {
		m.bodies.Add(key, body)
	}
	return body, true
}
