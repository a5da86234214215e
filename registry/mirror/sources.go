package mirror

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// Confirmed gives the upstream's answer to every call. The cache only spares it
// sending a body again, and never stands in for it.
type Confirmed struct {
	upstream.Direct
	View
}

// View is the mirror as work with some logins sees it. See [Repo.As].
type View struct {
	mirror *Mirror
	logins upstream.Logins
}

// As returns a view. With no logins it is the open one.
func (m *Mirror) As(logins upstream.Logins) View { return View{mirror: m, logins: logins} }

// Repo is [Mirror.Repo], with the view's login for its host.
func (v View) Repo(name oci.Repo) (Repo, error) {
	r, err := v.mirror.Repo(name)
	if err != nil {
		return r, err
	}
	return r.As(v.logins[name.Host]), nil
}

// Confirmed returns the source that verdicts are made from.
func (v View) Confirmed() Confirmed {
	return Confirmed{Direct: upstream.Direct{Set: v.mirror.upstreams, Logins: v.logins}, View: v}
}

// Resolve gives the digest that the mirror serves for a tag. That is the upstream's, unless its move is held back.
func (c Confirmed) Resolve(ctx context.Context, ref oci.Reference) (oci.Digest, error) {
	r, err := c.Repo(ref.Repo)
	if err != nil {
		return "", err
	}
	asked := time.Now()
	d, err := r.origin.Resolve(ctx, ref)
	if err != nil || d == "" || ref.Digest != "" {
		return d, err
	}
	return r.digestToServe(ctx, ref.Tag, d, asked), nil
}

// Manifest confirms a manifest, and keeps it. For a tag it is the one that Resolve names.
func (c Confirmed) Manifest(ctx context.Context, ref oci.Reference) (oci.Manifest, error) {
	r, err := c.Repo(ref.Repo)
	if err != nil {
		return oci.Manifest{}, err
	}
	r.checkFile(ref.Digest)
	asked := time.Now()
	// Even for a cold manifest, the HEAD tells how much quota is left.
	m, err := r.askForManifest(ctx, ref, true, r.origin.SparingManifest)
	if err != nil || ref.Digest != "" {
		return m, err
	}
	if served := r.digestToServe(ctx, ref.Tag, m.Digest, asked); served != m.Digest {
		return c.Manifest(ctx, oci.Reference{Repo: ref.Repo, Digest: served})
	}
	return m, nil
}

// ReadBlob confirms a small blob, and keeps it if there is room.
func (c Confirmed) ReadBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, error) {
	r, err := c.Repo(repo)
	if err != nil {
		return nil, err
	}
	if c.mirror.store.Reusable(d, r.reusable) {
		if _, err := c.StatBlob(ctx, repo, d); err != nil {
			return nil, err
		}
	}
	if err := r.fetch(ctx, d, func(int64) {}); err != nil && oci.KindOf(err) != oci.NoSpace {
		return nil, err
	}
	if file, err := c.Held().ReadBlob(ctx, repo, d); err == nil {
		return file, nil
	}
	return c.Direct.ReadBlob(ctx, repo, d)
}

// Held answers as the mirror would with its upstreams switched off, looking at
// the files themselves and at the object store. That does not count as a use. What it lacks is [oci.NotFound].
type Held struct {
	view       View
	everything bool
}

// Held returns the source that tells whether an image is cached completely.
func (v View) Held() Held { return Held{view: v} }

// Inventory is a source of all that is held, private or not, for the administrator.
func (m *Mirror) Inventory() Held { return Held{view: m.As(nil), everything: true} }

func (h Held) repo(name oci.Repo) Repo {
	_, private := h.view.logins[name.Host]
	return Repo{mirror: h.view.mirror, name: name, private: private || h.everything}
}

var errNotHeld = oci.Errorf(oci.NotFound, "not in the cache")

// Resolve gives the digest that a tag would fall back to.
func (h Held) Resolve(_ context.Context, ref oci.Reference) (oci.Digest, error) {
	record := h.view.mirror.store.Tag(h.repo(ref.Repo).TagName(ref.Tag))
	if d := cmp.Or(ref.Digest, record.Whole, record.Latest); d != "" {
		return d, nil
	}
	return "", errNotHeld
}

// Manifest gives a manifest by its digest.
func (h Held) Manifest(_ context.Context, ref oci.Reference) (oci.Manifest, error) {
	r := h.repo(ref.Repo)
	r.checkFile(ref.Digest)
	holding, held := h.holding(ref.Repo, ref.Digest, storage.AsManifest)
	body, intact := h.view.mirror.manifestBody(r.key(ref.Digest))
	if !held || !intact {
		return oci.Manifest{}, errNotHeld
	}
	for _, l := range body.links {
		h.view.mirror.named.Add(r.key(l.digest), l.size)
	}
	return oci.Manifest{MediaType: holding.MediaType, Digest: ref.Digest, Body: body.bytes}, nil
}

// StatBlob gives a blob's size.
func (h Held) StatBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (int64, error) {
	if size, ok := h.view.mirror.storedSize(d); ok && h.serves(repo, d) {
		return size, nil
	}
	if size, ok := h.repo(repo).InObjectStore(ctx, d); ok {
		return size, nil
	}
	return 0, errNotHeld
}

// ReadBlob opens a blob.
func (h Held) ReadBlob(ctx context.Context, repo oci.Repo, d oci.Digest) (io.ReadCloser, error) {
	if h.serves(repo, d) {
		if file, err := h.view.mirror.store.Read(d); err == nil {
			return file, nil
		}
	}
	want := h.repo(repo).own(d)
	if c := h.view.mirror.fleet.Shelved(ctx, want); c != nil {
		return c.Open(ctx, 0, want.Accept)
	}
	return nil, errNotHeld
}

func (h Held) serves(repo oci.Repo, d oci.Digest) bool {
	r := h.repo(repo)
	_, held := h.holding(repo, d, storage.AsBlob)
	return held || r.hasOpenCopy(d) && h.view.mirror.named.Contains(r.key(d))
}

func (h Held) holding(repo oci.Repo, d oci.Digest, role storage.Role) (storage.Holding, bool) {
	holding, ok := h.view.mirror.store.PeekHolding(repo, d, role)
	return holding, ok && h.repo(repo).mayRead(holding)
}

// Tags lists nothing: the cache knows only some of a repository's tags.
func (Held) Tags(context.Context, oci.Repo) ([]string, error) { return nil, errNotHeld }

// checkFile drops a record whose file is gone, which a copy in memory would hide.
func (r Repo) checkFile(d oci.Digest) {
	if _, ok := r.mirror.storedSize(d); !ok {
		r.mirror.bodies.Remove(r.key(d))
	}
}
