package peers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	// A complete copy may send nothing for completeStall. A growing one may for
	// growingStall, but only while its replica has the lease.
	completeStall = 3 * time.Second
	growingStall  = 10 * time.Second

	avoidFor = 2 * time.Second
	doubtFor = time.Minute

	fromPeer        = "peer"
	fromObjectStore = "object-store"
)

var verifyCall = Call[oci.Digest, bool]("verify")

// copyKey names a peer's copy by the peer's URL, and the object store's by fromObjectStore.
type copyKey struct {
	place  string
	digest oci.Digest
}

func (f *Fleet) avoids(place string, d oci.Digest) bool {
	until, _ := f.avoided.Get(copyKey{place, d})
	return time.Now().Before(until)
}

func (f *Fleet) avoid(place string, d oci.Digest, span time.Duration) {
	until, _ := f.avoided.Get(copyKey{place, d})
	if time.Until(until) < span {
		f.avoided.Add(copyKey{place, d}, time.Now().Add(span))
	}
}

// Find implements [mirror.Fleet].
func (f *Fleet) Find(ctx context.Context, want mirror.Want) *mirror.Copy {
	urls := slices.DeleteFunc(f.Answering(), func(url string) bool { return f.avoids(url, want.Digest) })
	answers := make(chan *mirror.Copy, len(urls))
	for _, url := range urls {
		f.owner.Go(ctx, func(ctx context.Context) {
			var c *mirror.Copy
			defer func() { answers <- c }()
			c, _ = f.ask(ctx, url, want, false)
		})
	}
	for range urls {
		if c := <-answers; c != nil {
			return c
		}
	}
	return f.Shelved(ctx, want)
}

// ask returns a peer's copy, if it has one that is of use, and reports whether it has any.
func (f *Fleet) ask(ctx context.Context, peer string, want mirror.Want, growing bool) (c *mirror.Copy, hasAny bool) {
	var waitForOffer, waitForBytes waitRule = neverWait, waitForComplete
	if growing {
		waitForBytes = f.waitForHolder(peer, want.Digest)
		waitForOffer = waitForBytes
	}
	source := peerContent{fleet: f, peer: peer, want: want, growing: growing}
	body, found, err := source.request(ctx, http.MethodHead, 0, waitForOffer)
	if err != nil {
		return nil, false
	}
	_ = body.Close()
	if !slices.ContainsFunc(found.Holdings, want.Accept) {
		return nil, len(found.Holdings) > 0
	}

	verify := func(ctx context.Context) { _, _ = verifyCall.Ask(ctx, f, peer, time.Hour, want.Digest) }
	return &mirror.Copy{
		Size:     found.Size,
		Holdings: found.Holdings,
		Open: func(ctx context.Context, offset int64, accept func(storage.Holding) bool) (io.ReadCloser, error) {
			body, now, err := source.request(ctx, http.MethodGet, offset, waitForBytes)
			if err == nil && !slices.ContainsFunc(now.Holdings, accept) {
				return nil, errors.Join(errors.New("the replica no longer has it"), body.Close())
			}
			return body, err
		},
		Avoid: func() { f.avoid(peer, want.Digest, avoidFor) },
		Doubt: func() { f.doubt(ctx, fromPeer, peer, want.Digest, verify) },
	}, true
}

func neverWait(context.Context, time.Duration) bool { return false }

func waitForComplete(_ context.Context, waited time.Duration) bool { return waited < completeStall }

// waitForHolder waits long for a peer that has the download's lease, and briefly if nobody is known to have it.
func (f *Fleet) waitForHolder(peer string, d oci.Digest) waitRule {
	return func(ctx context.Context, waited time.Duration) bool {
		holder, err := f.Redis.Holder(ctx, downloadKey(d))
		if err != nil || holder == "" {
			return waited < completeStall/2
		}
		return holder == peer && waited < growingStall
	}
}

// peerContent is content that one peer is asked for.
type peerContent struct {
	fleet   *Fleet
	peer    string
	want    mirror.Want
	growing bool // whether a download under way will do
}

func (p peerContent) request(
	ctx context.Context, method string, offset int64, keepWaiting waitRule,
) (io.ReadCloser, offer, error) {
	f := p.fleet
	query := url.Values{
		"host":   {p.want.Repo.Host},
		"name":   {p.want.Repo.Name},
		"offset": {strconv.FormatInt(offset, 10)},
	}
	if p.growing {
		query.Set("growing", "1")
	}
	route := contentPath + string(p.want.Digest) + "?" + query.Encode()

	var found offer
	body, err := watch(ctx, keepWaiting, func(ctx context.Context) (io.ReadCloser, error) {
		resp, err := f.endpoint.Send(ctx, method, p.peer, route, nil)
		if err != nil {
			return nil, err
		}
		text := resp.Header.Get(offerHeader)
		if err := cmp.Or(f.endpoint.CheckAnswer(resp, text), json.Unmarshal([]byte(text), &found)); err != nil {
			return nil, errors.Join(err, resp.Body.Close())
		}
		return f.countBytes(ctx, fromPeer, resp.Body), nil
	})
	if ctx.Err() == nil {
		f.members.NoteCall(p.peer, err)
	}
	return body, found, err
}

func (f *Fleet) doubt(ctx context.Context, source, place string, d oci.Digest, verify func(context.Context)) {
	f.avoid(place, d, doubtFor)
	f.metrics.wrong.Add(ctx, 1, sourceLabel(source))
	f.Log.Error("a copy gave wrong bytes; it is checked, and the content fetched again", "source", place, "digest", d)
	f.owner.Go(ctx, verify)
}

// Shelved implements [mirror.Fleet].
func (f *Fleet) Shelved(ctx context.Context, want mirror.Want) *mirror.Copy {
	d := want.Digest
	if f.avoids(fromObjectStore, d) {
		return nil
	}
	size, holdings, _ := f.ObjectStore().Find(ctx, want.Repo, d, want.Role) // It has logged any failure.
	if !slices.ContainsFunc(holdings, want.Accept) {
		return nil
	}

	repair := func(ctx context.Context) {
		f.uploader.Repair(ctx, d, func() { f.avoided.Remove(copyKey{fromObjectStore, d}) })
	}
	return &mirror.Copy{
		Size:     size,
		Holdings: holdings,
		Open: func(ctx context.Context, offset int64, _ func(storage.Holding) bool) (io.ReadCloser, error) {
			body, err := f.ObjectStore().Read(ctx, d, offset) // It times out stalls itself.
			if err != nil {
				return nil, err
			}
			return f.countBytes(ctx, fromObjectStore, body), nil
		},
		Avoid: func() { f.avoid(fromObjectStore, d, avoidFor) },
		Doubt: func() { f.doubt(ctx, fromObjectStore, fromObjectStore, d, repair) },
	}
}
