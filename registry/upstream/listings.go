package upstream

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

const (
	maxPages       = 1000
	maxListingSize = 16 << 20
)

var nextLink = regexp.MustCompile(`<([^>]*)>[^<]*;\s*rel="?next"?`)

// Tags lists a repository's tags in order.
func (o *Origin) Tags(ctx context.Context, repo oci.Repo) ([]string, error) {
	return askInOrder(ctx, o, repo, func(ctx context.Context, s source) ([]string, error) { return s.tags(ctx) })
}

func (s source) tags(ctx context.Context) ([]string, error) {
	r := s.newRequest(http.MethodGet, "tags", "list")
	tags := []string{}
	err := s.endpoint.eachPage(ctx, r, maxListingSize, func(body []byte) error {
		var page struct{ Tags []string }
		err := json.Unmarshal(body, &page)
		tags = append(tags, page.Tags...)
		return err
	})
	slices.Sort(tags)
	return slices.Compact(tags), err
}

// eachPage follows the upstream's own links, whose cursors may be opaque.
func (e *endpoint) eachPage(ctx context.Context, r request, limit int64, read func(body []byte) error) error {
	left := limit
	for range maxPages {
		body, header, err := e.fetchDocument(ctx, r, limit)
		if err != nil {
			return err
		}
		if err := read(body); err != nil {
			return oci.Errorf(oci.Unreachable, "%s sent a list that cannot be read: %w", r.url.Host, err)
		}

		link := nextLink.FindStringSubmatch(strings.Join(header.Values("Link"), ", "))
		if link == nil {
			return nil
		}
		next, err := r.url.Parse(link[1])
		left -= int64(len(body))
		if err != nil || left < 0 {
			break
		}
		// Only the cursor is taken. A registry behind a proxy gets its own
		// address wrong, and a link must not lead our token elsewhere.
		page := *r.url
		page.RawQuery = next.RawQuery
		r.url = &page
	}
	return oci.Errorf(oci.Unsupported, "the list from %s does not end within %d pages and %d MiB",
		r.url.Host, maxPages, limit>>20)
}
