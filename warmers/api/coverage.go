package api

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
)

func (h handler) getCoverage(w http.ResponseWriter, _ *http.Request) error {
	if h.coverage == nil {
		return problemf(http.StatusNotFound, "there is no coverage report, since this server runs without --kubernetes")
	}
	return reply(w, http.StatusOK, h.coverage())
}

// withCluster adds what only Kubernetes knows: the progress on nodes, and the workloads of each discovered image.
func (h handler) withCluster(lists ...warmers.Status) []warmers.Status {
	for l, list := range lists {
		if h.prePullOf != nil {
			lists[l].PrePull = h.prePullOf(list)
		} else if list.PrePull != nil {
			list.PrePull.State = prepull.NoAgent
			list.PrePull.Detail = prepull.NotEnabled
		}
		if h.workloadsOf == nil {
			continue
		}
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
