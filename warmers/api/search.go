package api

import (
	"net/http"
	"slices"
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/preflight"
)

// searchResult is one page of the repositories that match a search.
type searchResult struct {
	Matching     int          `json:"matching"`
	Repositories []repository `json:"repositories"`
}

// repository is one page of a repository's cached images.
type repository struct {
	Name     string        `json:"name"`
	Matching int           `json:"matching"`
	Images   []imageDetail `json:"images"`
}

// imageDetail joins what the cache, the pull API and the lists know of an image.
type imageDetail struct {
	catalog.Image
	LastPull *registry.Client `json:"lastPull,omitempty"`
	// Upstream is nil unless a list has had the image checked.
	Upstream *lastCheck `json:"upstream,omitempty"`
	// History and FormerTags are set only on a repository's own page. The latter are for an image with no tag.
	History    *moves.Tag `json:"history,omitempty"`
	FormerTags []string   `json:"formerTags,omitempty"`
}

// lastCheck is what a list's last check of an image found.
type lastCheck struct {
	Verdict preflight.Verdict `json:"verdict"`
	Detail  string            `json:"detail,omitempty"`
	// Checked is that of the whole list, so the check is no older than this.
	Checked time.Time `json:"checked,omitzero"`
}

func (h handler) searchCache(w http.ResponseWriter, r *http.Request) error {
	text, page, err := searchOf(r)
	if err != nil {
		return err
	}
	found := h.cache.SearchCache(r.Context(), text, page)
	result := searchResult{Matching: found.Matching, Repositories: h.withDetails(found.Repositories...)}
	return reply(w, http.StatusOK, result)
}

func (h handler) getRepository(w http.ResponseWriter, r *http.Request) error {
	text, page, err := searchOf(r)
	if err != nil {
		return err
	}
	name, err := parseTagOrRepo(r.URL.Query().Get("name"))
	if err != nil {
		return err
	}
	if name.Tag != "" || name.Digest != "" {
		return problemf(http.StatusBadRequest, "name a repository, with no tag or digest")
	}

	found := h.withDetails(h.cache.CachedRepository(r.Context(), name.Repo, text, page))[0]
	addHistories(found.Images, h.tags.TagHistory(r.Context(), name))
	return reply(w, http.StatusOK, found)
}

func addHistories(images []imageDetail, tags []moves.Tag) {
	for _, tag := range tags {
		for i := range images {
			image := &images[i]
			isImage := func(v moves.Version) bool { return v.Digest == image.Digest }
			if image.Reference == tag.Reference && image.Private == tag.Private {
				image.History = &tag
			} else if image.Name.Tag == "" && slices.ContainsFunc(tag.Versions, isImage) {
				image.FormerTags = append(image.FormerTags, tag.Reference)
			}
		}
	}
}

func (h handler) withDetails(found ...catalog.Repository) []repository {
	checks := h.lastChecks(found)
	repositories := []repository{}
	for _, r := range found {
		images := []imageDetail{}
		for _, image := range r.Images {
			detail := imageDetail{Image: image, Upstream: checks.of(image)}
			if h.activity != nil {
				detail.LastPull = h.activity.LastPull(image.Name.Repo, image.Digest)
			}
			images = append(images, detail)
		}
		repositories = append(repositories, repository{Name: r.Name, Matching: r.Matching, Images: images})
	}
	return repositories
}

// listedImage is an image as one list names it.
type listedImage struct {
	list      warmers.Key
	reference string
}

type lastChecks map[listedImage]*lastCheck

// lastChecks has the verdicts of the lists that pin any of these images.
func (h handler) lastChecks(found []catalog.Repository) lastChecks {
	checks := lastChecks{}
	for _, r := range found {
		for _, image := range r.Images {
			for _, pin := range image.Pins {
				checks[listedImage{warmers.Key(pin.List), pin.Reference}] = nil
			}
		}
	}
	if len(checks) == 0 {
		return checks
	}

	for _, list := range h.lists.LastStatuses() {
		for _, image := range list.Images {
			key := listedImage{list.Key, image.Reference}
			if _, wanted := checks[key]; wanted && image.Verdict != "" {
				checks[key] = &lastCheck{Verdict: image.Verdict, Detail: image.Detail, Checked: list.Checked}
			}
		}
	}
	return checks
}

// of prefers a broken verdict. The verdict on a tag says nothing of another tag that has the same digest.
func (checks lastChecks) of(image catalog.Image) (worst *lastCheck) {
	for _, pin := range image.Pins {
		check := checks[listedImage{warmers.Key(pin.List), pin.Reference}]
		listed, _ := oci.ParseReference(pin.Reference) // It has a pin, so it is well-formed.
		isSame := listed.Repo == image.Name.Repo && (listed.Digest != "" || listed.Tag == image.Name.Tag)
		if check != nil && isSame && (worst == nil || check.Verdict.Broken()) {
			worst = check
		}
	}
	return worst
}
