package peers

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	contentPath = Prefix + "content/"
	offerHeader = "Larder-Offer"
)

// offer describes the body of the response that carries it. With no holdings, there is no body.
type offer struct {
	Size     int64             `json:"size"`
	Holdings []storage.Holding `json:"holdings"`
}

// relevantTo keeps one holding of each kind that can matter to repo, of the thousands that a base layer may have.
func relevantTo(repo oci.Repo, all []storage.Holding) (few []storage.Holding) {
	for _, h := range all {
		if h.Repo.Host != repo.Host {
			h.Repo = oci.Repo{}
		} else if h.Repo != repo {
			h.Repo.Name = ""
		}
		if !slices.Contains(few, h) {
			few = append(few, h)
		}
	}
	return few
}

// serveContent sends stored content or, to a replica that this one's lease has sent here, a growing download.
func (f *Fleet) serveContent(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	d, _ := oci.ParseDigest(r.PathValue("digest")) // A malformed one is simply not held.
	offset, _ := strconv.ParseInt(query.Get("offset"), 10, 64)
	repo := oci.Repo{Host: query.Get("host"), Name: query.Get("name")}

	begin := func(size int64, holdings []storage.Holding) (withBody bool) {
		text, _ := json.Marshal(offer{Size: size, Holdings: relevantTo(repo, holdings)})
		w.Header().Set(offerHeader, string(text))
		f.endpoint.SignAnswer(w, r, string(text))
		if size >= offset {
			w.Header().Set("Content-Length", strconv.FormatInt(size-offset, 10))
		}
		_ = http.NewResponseController(w).Flush()
		return r.Method == http.MethodGet
	}
	for {
		// Looking in this order cannot miss a download as it ends.
		claimed := f.claimed(d)
		fill := f.Store.Filling(d)
		if file, err := f.Store.Read(d); err == nil {
			defer file.Close() //nolint:errcheck // Only read.
			_, err := file.Seek(offset, io.SeekStart)
			withBody := begin(file.Size, f.Store.Holdings(d))
			if withBody && err == nil {
				_, _ = io.Copy(w, file.File) // The peer sees a short body.
			}
			return
		}
		if fill != nil && query.Has("growing") {
			if follower, err := fill.Follow(); err == nil {
				defer follower.Close() //nolint:errcheck // Only read.
				withBody := begin(fill.Size(), fill.Holdings())
				if withBody && sendGrowing(r.Context(), w, fill, follower, offset) != nil {
					panic(http.ErrAbortHandler)
				}
				return
			}
		}
		if !claimed || !query.Has("growing") || !pause.For(r.Context(), 2*time.Millisecond) {
			begin(0, nil)
			return
		}
	}
}

func sendGrowing(
	ctx context.Context, w http.ResponseWriter, fill *storage.Fill, follower *storage.Follower, pos int64,
) error {
	if _, err := follower.Seek(pos, io.SeekStart); err != nil {
		return err
	}
	for {
		progress, err := fill.Await(ctx, pos)
		if err == nil {
			_, err = io.CopyN(w, follower.File, progress.Readable-pos)
		}
		if err != nil || progress.Committed {
			return err
		}
		pos = progress.Readable
		_ = http.NewResponseController(w).Flush()
	}
}
