package api

import (
	"net/http"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/files"
)

// ServerStatus is the server's own state.
type ServerStatus struct {
	Version   string            `json:"version"`
	Warnings  []string          `json:"warnings,omitempty"`
	Space     Space             `json:"space"`
	Upstreams []upstream.Status `json:"upstreams"`
	Fleet     *peers.Status     `json:"fleet,omitempty"`
	Policies  []Policy          `json:"policies,omitempty"`
	// HeldMoves are the first of the tags whose last move is being held back.
	HeldMoves []moves.Tag `json:"heldMoves,omitempty"`
	// SkippedFiles are the first of the files in watched folders that gave no list.
	SkippedFiles []files.Skipped `json:"skippedFiles,omitempty"`
	// Notifications is nil if they are off.
	Notifications *Notifications `json:"notifications,omitempty"`
}

// Space is the use of the size limit, in bytes.
type Space struct {
	Limit  int64 `json:"limit"`
	Used   int64 `json:"used"`
	Pinned int64 `json:"pinned"`
}

// CachedImages is what the cache holds.
type CachedImages struct {
	Images []warmers.CachedImage `json:"images"`
}

// Purged is the outcome of removing an image.
type Purged struct {
	Reference string `json:"reference"`
	Freed     int64  `json:"freed"`
}

func (h handler) getStatus(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, http.StatusOK, h.serverStatus())
}

func (h handler) serverStatus() ServerStatus {
	usage := h.store.Usage()
	status := ServerStatus{
		Version:      h.version,
		Warnings:     h.warnings(),
		Upstreams:    h.upstreams.Statuses(),
		Policies:     h.policies,
		HeldMoves:    first(h.tags.HeldMoves()),
		SkippedFiles: first(h.lists.SkippedFiles()),
		Space:        Space{Limit: usage.Limit, Used: usage.Used(), Pinned: usage.Pinned},
	}
	if h.notifications != nil {
		status.Notifications = h.notifications.read()
	}
	if h.fleet != nil {
		status.Fleet = new(h.fleet.Status())
	}
	return status
}

func (h handler) getImages(w http.ResponseWriter, r *http.Request) error {
	return reply(w, http.StatusOK, CachedImages{Images: h.cache.Images(r.Context())})
}

func (h handler) purgeImage(w http.ResponseWriter, r *http.Request) error {
	ref, err := oci.ParseReference(r.URL.Query().Get("reference"))
	if err != nil {
		return err
	}
	freed, err := h.cache.Purge(r.Context(), ref)
	if err != nil {
		return h.blameWorkloads(err, ref.String())
	}
	return reply(w, http.StatusOK, Purged{Reference: ref.String(), Freed: freed})
}

func (h handler) verify(w http.ResponseWriter, r *http.Request) error {
	result, err := h.cache.Verify(r.Context())
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, result)
}
