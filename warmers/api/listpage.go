package api

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/larder/larder/internal/paging"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

// maxSourcesShown bounds the places that a page gives for one image.
const maxSourcesShown = 3

// listPage is a list with one page of its images.
type listPage struct {
	listOverview
	Matching int `json:"matching"`
}

func (h handler) getListPage(w http.ResponseWriter, r *http.Request) error {
	text, page, err := searchOf(r)
	if err != nil {
		return err
	}
	key, err := h.find(r)
	if err != nil {
		return err
	}
	status, err := h.lists.Status(r.Context(), key, 0)
	if err != nil {
		return err
	}
	status = h.withCluster(status)[0]
	answer := listPage{listOverview: overviewOf(status)}

	text = strings.ToLower(strings.TrimSpace(text))
	matching := slices.DeleteFunc(status.Images, func(image warmers.ImageStatus) bool {
		return !strings.Contains(strings.ToLower(image.Reference), text)
	})
	slices.SortStableFunc(matching, func(a, b warmers.ImageStatus) int { return cmp.Compare(rankOf(a), rankOf(b)) })
	answer.Matching = len(matching)
	answer.List.Warnings = first(status.Warnings)
	answer.List.Images = []warmers.ImageStatus{}
	for _, image := range paging.Cut(matching, page) {
		image.Sources = paging.Cut(image.Sources, paging.Page{Limit: maxSourcesShown})
		answer.List.Images = append(answer.List.Images, image)
	}
	return reply(w, http.StatusOK, answer)
}

// rankOf is lowest for the images that most need attention.
func rankOf(image warmers.ImageStatus) int {
	switch {
	case image.State == warmers.Failed:
		return 0
	case image.Verdict.Broken():
		return 1
	case image.Verdict != preflight.OK && image.Verdict != "" || len(image.Warnings) > 0:
		return 2
	case image.State == warmers.Warming && !isRechecking(image):
		return 3
	}
	return 4
}
