package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
)

// Client calls a server's API. A refusal by the server is a [*Problem].
type Client struct {
	// Server is the URL of the admin listener.
	Server string
	Token  string
	// Transport is nil for the default one.
	Transport http.RoundTripper
}

func (c Client) do(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.Server, "/")+Prefix+path, body)
	if err != nil {
		return nil, err
	}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	resp, err := (&http.Client{Transport: c.Transport}).Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 == 2 {
		return resp.Body, nil
	}
	defer resp.Body.Close() //nolint:errcheck // Only read.
	var problem Problem
	if json.NewDecoder(resp.Body).Decode(&problem) != nil || problem.Detail == "" {
		const hint = "is that Larder's admin address, and does it need https:// or --client-cert?"
		return nil, problemf(resp.StatusCode, "%s answered %s; %s", c.Server, resp.Status, hint)
	}
	return nil, &problem
}

func call[T any](ctx context.Context, c Client, method, path string, body io.Reader) (value T, err error) {
	answer, err := c.do(ctx, method, path, body)
	if err != nil {
		return value, err
	}
	defer answer.Close() //nolint:errcheck // Only read.
	if err := json.NewDecoder(answer).Decode(&value); err != nil {
		return value, fmt.Errorf("reading the answer of %s: %w", c.Server, err)
	}
	return value, nil
}

func listPath(name string) string { return "warmlists/" + url.PathEscape(name) }

// keyQuery tells a list from the others of its name.
func keyQuery(key warmers.Key) url.Values {
	query := url.Values{}
	if key.Source != "" {
		query.Set("source", key.Source)
	}
	if key.Namespace != "" {
		query.Set("namespace", key.Namespace)
	}
	return query
}

// PutList creates or replaces a list.
func (c Client) PutList(ctx context.Context, name string, request Request) (warmers.Status, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return warmers.Status{}, err
	}
	return call[warmers.Status](ctx, c, http.MethodPut, listPath(name), bytes.NewReader(body))
}

// List returns a list as soon as it is not warming, or wait has passed.
func (c Client) List(ctx context.Context, name string, wait time.Duration) (warmers.Status, error) {
	return c.ListByKey(ctx, warmers.Key{Name: name}, wait)
}

// ListByKey is List for a list of any source and namespace.
func (c Client) ListByKey(ctx context.Context, key warmers.Key, wait time.Duration) (warmers.Status, error) {
	query := keyQuery(key)
	query.Set("wait", wait.String())
	return call[warmers.Status](ctx, c, http.MethodGet, listPath(key.Name)+"?"+query.Encode(), nil)
}

// DeleteList removes a list of the API, and releases its pins.
func (c Client) DeleteList(ctx context.Context, key warmers.Key) error {
	answer, err := c.do(ctx, http.MethodDelete, listPath(key.Name)+"?"+keyQuery(key).Encode(), nil)
	if err != nil {
		return err
	}
	return answer.Close()
}

// Lists returns every list.
func (c Client) Lists(ctx context.Context) (Lists, error) {
	return call[Lists](ctx, c, http.MethodGet, "warmlists", nil)
}

// Status returns the server's own state.
func (c Client) Status(ctx context.Context) (ServerStatus, error) {
	return call[ServerStatus](ctx, c, http.MethodGet, "status", nil)
}

// Coverage says which nodes use the mirror, and which workloads would start with their registries down.
func (c Client) Coverage(ctx context.Context) (coverage.Report, error) {
	return call[coverage.Report](ctx, c, http.MethodGet, "coverage", nil)
}

// Images returns what the cache holds.
func (c Client) Images(ctx context.Context) (CachedImages, error) {
	return call[CachedImages](ctx, c, http.MethodGet, "cache/images", nil)
}

// Purge removes an image from the cache.
func (c Client) Purge(ctx context.Context, reference string) (Purged, error) {
	return call[Purged](ctx, c, http.MethodDelete, "cache/images?reference="+url.QueryEscape(reference), nil)
}

// TagHistory returns the history of a tag, or of a repository's tags. With "" it gives all the tags that have moved.
func (c Client) TagHistory(ctx context.Context, reference string) (TagHistory, error) {
	return call[TagHistory](ctx, c, http.MethodGet, "cache/tags?reference="+url.QueryEscape(reference), nil)
}

// AcceptMove has the server follow a tag's held move now.
func (c Client) AcceptMove(ctx context.Context, reference string) (TagHistory, error) {
	return call[TagHistory](ctx, c, http.MethodPost, "cache/tags/accept?reference="+url.QueryEscape(reference), nil)
}

// Verify has the server hash its whole store.
func (c Client) Verify(ctx context.Context) (storage.Verification, error) {
	return call[storage.Verification](ctx, c, http.MethodPost, "cache/verify", nil)
}

// Export returns a list's images in the stream form of a layout.
func (c Client) Export(ctx context.Context, name string) (io.ReadCloser, error) {
	return c.ExportByKey(ctx, warmers.Key{Name: name})
}

// ExportByKey is Export for a list of any source and namespace.
func (c Client) ExportByKey(ctx context.Context, key warmers.Key) (io.ReadCloser, error) {
	return c.do(ctx, http.MethodGet, listPath(key.Name)+"/export?"+keyQuery(key).Encode(), nil)
}

// ExportImage returns one cached image in the stream form of a layout.
func (c Client) ExportImage(ctx context.Context, reference string) (io.ReadCloser, error) {
	return c.do(ctx, http.MethodGet, "cache/export?reference="+url.QueryEscape(reference), nil)
}

// Import sends the stream form of a layout, whose images become the list.
func (c Client) Import(ctx context.Context, name string, stream io.Reader) (warmers.Status, error) {
	return call[warmers.Status](ctx, c, http.MethodPost, listPath(name)+"/import", stream)
}
