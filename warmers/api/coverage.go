package api

import (
	"net/http"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/warmers"
)

// maxWorkloads bounds the workloads that an image's status names. The coverage report has all.
const maxWorkloads = 10

func (h handler) getCoverage(w http.ResponseWriter, _ *http.Request) error {
	if h.coverage == nil {
		return problemf(http.StatusNotFound, "there is no coverage report, since this server runs without --kubernetes")
	}
	return reply(w, http.StatusOK, h.coverage())
}

// withWorkloads has each discovered image name the workloads that use it.
func (h handler) withWorkloads(lists ...warmers.Status) []warmers.Status {
	if h.coverage == nil {
		return lists
	}
	users := map[string][]string{}
	for _, w := range h.coverage().Workloads {
		for _, image := range w.Images {
			if len(users[image]) < maxWorkloads {
				users[image] = append(users[image], w.String())
			}
		}
	}
	for _, list := range lists {
		if !coverage.IsDiscovered(list.Name) {
			continue
		}
		for i, image := range list.Images {
			list.Images[i].Workloads = users[image.Reference]
		}
	}
	return lists
}
