package api

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/larder/larder/warmers"
)

func (h handler) getCoverage(w http.ResponseWriter, _ *http.Request) error {
	if h.coverage == nil {
		return problemf(http.StatusNotFound, "there is no coverage report, since this server runs without --kubernetes")
	}
	return reply(w, http.StatusOK, h.coverage())
}

// withWorkloads has each discovered image name the workloads that use it.
func (h handler) withWorkloads(lists ...warmers.Status) []warmers.Status {
	if h.workloadsOf == nil {
		return lists
	}
	for _, list := range lists {
		for i, image := range list.Images {
			list.Images[i].Workloads = h.workloadsOf(list.Key, image.Reference)
		}
	}
	return lists
}

// blameWorkloads rewords the refusal to purge an image that workloads use, since their lists cannot be edited.
func (h handler) blameWorkloads(err error, reference string) error {
	if h.coverage == nil || !errors.Is(err, warmers.ErrPinned) {
		return err
	}
	for _, w := range h.coverage().Workloads {
		if slices.Contains(w.Images, reference) {
			return fmt.Errorf("%w: %s, or its previous revision, uses %s", warmers.ErrPinned, w, reference)
		}
	}
	return err
}
