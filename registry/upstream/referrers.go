package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

var errNotReferrers = errors.New("it is not an index of referrers")

// Referrers returns an index of all the manifests that refer to subject. An
// upstream without that API gives [oci.NotFound], never an empty index.
func (o *Origin) Referrers(ctx context.Context, repo oci.Repo, subject oci.Digest) (oci.Manifest, error) {
	var someHaveNone atomic.Bool
	entries, err := askInOrder(ctx, o, repo, func(ctx context.Context, s source) ([]json.RawMessage, error) {
		entries, err := s.referrers(ctx, subject)
		// A mirror that lacks the image may well answer with an empty list.
		if err == nil && len(entries) == 0 && s.endpoint != o.home {
			someHaveNone.Store(true)
			return nil, oci.Errorf(oci.NotFound, "%s lists no referrers", s.endpoint.api.Host)
		}
		return entries, err
	})
	if err == nil || oci.Refused(err) && someHaveNone.Load() {
		return oci.NewIndex(entries)
	}
	return oci.Manifest{}, err
}

func (s source) referrers(ctx context.Context, subject oci.Digest) ([]json.RawMessage, error) {
	r := s.newRequest(http.MethodGet, "referrers", string(subject))
	r.accept = oci.MediaTypeIndex
	var all []json.RawMessage
	err := s.endpoint.eachPage(ctx, r, oci.MaxManifestSize, func(body []byte) error {
		if !listsReferrers(body, subject) {
			return errNotReferrers
		}
		page, err := oci.IndexEntries(body)
		all = append(all, page...)
		return err
	})
	if len(all) == 0 && meansNoAPI(err) && s.endpoint.isRegistry(ctx) {
		err = oci.Errorf(oci.NotFound, "no referrers API: %w", err)
	}
	return all, err
}

// listsReferrers rejects what registries without the API send for a route that
// they do not know: a web page, some other JSON, or an image's own index.
func listsReferrers(body []byte, subject oci.Digest) bool {
	var index struct {
		SchemaVersion int
		MediaType     string
		Manifests     json.RawMessage
	}
	if json.Unmarshal(body, &index) != nil || index.Manifests == nil || subject.Algorithm().FromBytes(body) == subject {
		return false
	}
	if index.MediaType != oci.MediaTypeIndex && (index.MediaType != "" || index.SchemaVersion != 2) {
		return false
	}
	links, err := oci.Manifest{Body: body}.Links()
	return err == nil && !slices.ContainsFunc(links.Manifests, func(entry oci.Descriptor) bool {
		isImage := entry.ArtifactType == "" && entry.Platform != nil && oci.PlatformOf(*entry.Platform).Real()
		return isImage || entry.Digest == subject
	})
}

// meansNoAPI reports whether err is an answer, but neither a list, a denial nor a passing failure.
func meansNoAPI(err error) bool {
	if oci.KindOf(err) != oci.Unreachable {
		return false
	}
	status := statusOf(err)
	clientError := status/100 == 4 && status != http.StatusRequestTimeout
	unknownRoute := status/100 == 3 || clientError || status == http.StatusNotImplemented
	return unknownRoute || errors.Is(err, errNotReferrers) || outbound.Refused(err)
}
