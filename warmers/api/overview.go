package api

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
)

// maxShown keeps the overview small enough to ask for every few seconds.
const maxShown = 50

// overview is what the console shows first.
type overview struct {
	place
	Role role `json:"role"`
	// Coverage is nil outside Kubernetes.
	Coverage     *coverage.Summary  `json:"coverage,omitempty"`
	Status       ServerStatus       `json:"status"`
	Pulls        registry.Pulls     `json:"pulls"`
	ClientCount  int                `json:"clientCount"`
	FetchedBytes int64              `json:"fetchedBytes"`
	Downloads    []storage.Download `json:"downloads"`
	Lists        []listOverview     `json:"lists"`
}

// place says where the server is.
type place struct {
	PullURL   string `json:"pullURL,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// listOverview has, of the list's images, only the first of those with a problem.
type listOverview struct {
	List   warmers.Status `json:"list"`
	Images int            `json:"images"`
	Warm   int            `json:"warm"`
	// Rechecking are the images that are cached, and count as warming until they have been checked again.
	Rechecking int `json:"rechecking"`
	Problems   int `json:"problems"`
}

func first[T any](all []T) []T { return all[:min(len(all), maxShown)] }

func (h handler) getOverview(w http.ResponseWriter, r *http.Request) error {
	o := overview{
		place:        h.place,
		Role:         roleOf(r),
		Status:       h.serverStatus(),
		Pulls:        h.activity.Pulls(),
		FetchedBytes: h.upstreams.Fetched(),
		Downloads:    first(h.store.Downloads()),
		Lists:        []listOverview{},
	}
	if h.coverage != nil {
		o.Coverage = new(h.coverage().Summary)
	}
	o.ClientCount = len(o.Pulls.Clients)
	o.Pulls.Clients = first(o.Pulls.Clients)

	for _, status := range h.withCluster(h.lists.LastStatuses()...) {
		o.Lists = append(o.Lists, overviewOf(status))
	}
	slices.SortStableFunc(o.Lists, func(a, b listOverview) int { return cmp.Compare(urgency(b), urgency(a)) })
	room := 4 * maxShown
	for i, l := range o.Lists {
		o.Lists[i].List.Images = l.List.Images[:min(room, len(l.List.Images))]
		room -= len(o.Lists[i].List.Images)
	}
	return reply(w, http.StatusOK, o)
}

func overviewOf(status warmers.Status) listOverview {
	o := listOverview{List: status, Images: len(status.Images)}
	var notHeld, held []warmers.ImageStatus
	for _, image := range status.Images {
		if image.State == warmers.Warm {
			o.Warm++
		} else if isRechecking(image) {
			o.Rechecking++
		}
		image.Sources = nil
		if image.State == warmers.Failed {
			notHeld = append(notHeld, image)
		} else if image.Verdict.Broken() {
			held = append(held, image)
		}
	}
	o.Problems = len(notHeld) + len(held)
	o.List.Warnings = nil
	o.List.Images = append([]warmers.ImageStatus{}, first(append(notHeld, held...))...)
	return o
}

func isRechecking(image warmers.ImageStatus) bool {
	return image.State == warmers.Warming && image.HeldDigest != ""
}

func urgency(o listOverview) int {
	switch {
	case o.List.State == warmers.Failed:
		return 3
	case o.Problems > 0 || o.List.SourceError != "":
		return 2
	case o.List.State == warmers.Warming:
		return 1
	}
	return 0
}
