package api

import (
	"net/http"
	"strings"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
)

// TagHistory is the digests that some tags have had.
type TagHistory struct {
	Tags []moves.Tag `json:"tags"`
}

// parseTagOrRepo leaves the tag empty if text names none.
func parseTagOrRepo(text string) (oci.Reference, error) {
	ref, err := oci.ParseReference(text)
	if ref.Digest == "" && !strings.HasSuffix(text, ":"+ref.Tag) {
		ref.Tag = ""
	}
	return ref, err
}

func (h handler) getTagHistory(w http.ResponseWriter, r *http.Request) (err error) {
	var of oci.Reference
	if text := r.URL.Query().Get("reference"); text != "" {
		of, err = parseTagOrRepo(text)
	}
	if err != nil {
		return err
	}
	if of.Digest != "" {
		return problemf(http.StatusBadRequest, "only a tag has a history: name a tag or a repository, with no digest")
	}
	return reply(w, http.StatusOK, TagHistory{Tags: h.tags.TagHistory(r.Context(), of)})
}

func (h handler) acceptMove(w http.ResponseWriter, r *http.Request) error {
	ref, err := parseTagOrRepo(r.URL.Query().Get("reference"))
	if err != nil {
		return err
	}
	if ref.Tag == "" {
		return problemf(http.StatusBadRequest, "name the tag that has moved, as NAME:TAG or NAME:TAG@DIGEST")
	}
	if err := h.tags.AcceptMove(r.Context(), ref); err != nil {
		return err
	}
	ref.Digest = ""
	return reply(w, http.StatusOK, TagHistory{Tags: h.tags.TagHistory(r.Context(), ref)})
}
