// Package api is the admin HTTP API, and its client.
package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/internal/catalog"
	"github.com/larder/larder/warmers/internal/lists"
)

// Prefix starts every route.
const Prefix = "/api/v1/"

// Config holds the dependencies and settings of the API.
type Config struct {
	Warmer *warmers.Warmer
	// Store, Upstreams, Fleet and Log default to those that the Warmer was given.
	Store     *storage.Store
	Upstreams *upstream.Set
	Fleet     *peers.Fleet
	Log       *slog.Logger

	Activity *registry.Activity
	Version  string
	Access   Access
	// PullURL is where clients reach the pull API, and Namespace where the server runs in Kubernetes.
	PullURL, Namespace string
	// Policies are shown in the status.
	Policies []Policy
	// Warnings says what is wrong with the server's surroundings.
	Warnings func() []string
	// Coverage is nil outside Kubernetes.
	Coverage func() coverage.Report
	// WorkloadsOf names those for which a discovered list has an image. It is nil outside Kubernetes.
	WorkloadsOf func(list warmers.Key, reference string) []string
	// PrePullOf gives a list's progress on nodes, or nil if it asks for none. It is nil without pre-pulling.
	PrePullOf func(list warmers.Status) *warmers.PrePullStatus
}

type handler struct {
	lists  listService
	cache  cacheService
	checks checkService
	tags   tagService
	bodies bodyQueue
	// notifications is nil if they are off.
	notifications *notificationCounter

	store       *storage.Store
	upstreams   *upstream.Set
	fleet       *peers.Fleet // nil for a server that runs alone
	activity    *registry.Activity
	log         *slog.Logger
	version     string
	place       place
	policies    []Policy
	warnings    func() []string
	coverage    func() coverage.Report
	workloadsOf func(warmers.Key, string) []string
	prePullOf   func(warmers.Status) *warmers.PrePullStatus
}

func newHandler(c Config) handler {
	var defaults warmers.Config
	if c.Warmer != nil {
		defaults = c.Warmer.Config
	}
	var notifications *notificationCounter
	if c.Access.NotificationToken != nil {
		notifications = new(notificationCounter)
	}
	return handler{
		notifications: notifications,
		lists:         c.Warmer,
		cache:         c.Warmer,
		checks:        c.Warmer,
		tags:          c.Warmer,
		bodies:        newBodyQueue(),
		store:         cmp.Or(c.Store, defaults.Store),
		upstreams:     cmp.Or(c.Upstreams, defaults.Upstreams),
		fleet:         cmp.Or(c.Fleet, defaults.Fleet),
		activity:      c.Activity,
		log:           cmp.Or(c.Log, defaults.Log),
		version:       c.Version,
		place:         place{PullURL: c.PullURL, Namespace: c.Namespace},
		policies:      c.Policies,
		warnings:      c.Warnings,
		coverage:      c.Coverage,
		workloadsOf:   c.WorkloadsOf,
		prePullOf:     c.PrePullOf,
	}
}

type route struct {
	method, path string
	serve        func(http.ResponseWriter, *http.Request) error
}

func (h handler) routes() []route {
	return []route{
		{http.MethodGet, "openapi.json", h.getOpenAPI},
		{http.MethodGet, "status", h.getStatus},
		{http.MethodGet, "overview", h.getOverview},
		{http.MethodGet, "coverage", h.getCoverage},
		{http.MethodPost, "check", h.check},
		{http.MethodGet, "warmlists", h.getLists},
		{http.MethodGet, "warmlists/{name}", h.getList},
		{http.MethodPut, "warmlists/{name}", h.putList},
		{http.MethodDelete, "warmlists/{name}", h.deleteList},
		{http.MethodGet, "warmlists/{name}/images", h.getListPage},
		{http.MethodPost, "warmlists/{name}/refresh", h.refreshList},
		{http.MethodGet, "warmlists/{name}/export", h.exportList},
		{http.MethodPost, "warmlists/{name}/import", h.importList},
		{http.MethodGet, "cache/images", h.getImages},
		{http.MethodDelete, "cache/images", h.purgeImage},
		{http.MethodGet, "cache/search", h.searchCache},
		{http.MethodGet, "cache/repository", h.getRepository},
		{http.MethodGet, "cache/export", h.exportImage},
		{http.MethodPost, "cache/verify", h.verify},
		{http.MethodGet, "cache/tags", h.getTagHistory},
		{http.MethodPost, "cache/tags/accept", h.acceptMove},
		{http.MethodPost, "notifications", h.takeNotification},
	}
}

// NewHandler returns the handler of everything under [Prefix].
func NewHandler(c Config) http.Handler {
	mux := http.NewServeMux()
	byPath := map[string][]route{}
	for _, r := range newHandler(c).routes() {
		byPath[r.path] = append(byPath[r.path], r)
	}
	// Methods are told apart here, so that every error is a problem document.
	for path, routes := range byPath {
		serve := func(w http.ResponseWriter, r *http.Request) error { return dispatch(w, r, routes) }
		mux.Handle(Prefix+path, c.Access.guard(serve))
	}
	mux.Handle(Prefix, c.Access.guard(func(_ http.ResponseWriter, r *http.Request) error {
		return problemf(http.StatusNotFound, "%.200q is not a route of this API", r.URL.Path)
	}))
	return mux
}

func dispatch(w http.ResponseWriter, r *http.Request, routes []route) error {
	var allowed []string
	for _, route := range routes {
		if route.method == r.Method || route.method == http.MethodGet && r.Method == http.MethodHead {
			return route.serve(w, r)
		}
		allowed = append(allowed, route.method)
	}
	slices.Sort(allowed)
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return problemf(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(allowed, ", "))
}

// Problem is an error as the API states it (RFC 9457).
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func (p *Problem) Error() string { return p.Detail }

func problemf(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func writeProblem(w http.ResponseWriter, err error) {
	problem, ok := errors.AsType[*Problem](err)
	if !ok {
		problem = problemf(statusOf(err), "%v", err)
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // It fails only if the client has gone.
}

func statusOf(err error) int {
	kind := oci.KindOf(err)
	switch {
	case errors.Is(err, warmers.ErrConflict):
		return http.StatusPreconditionFailed
	case errors.Is(err, warmers.ErrTooManyLists),
		errors.Is(err, lists.ErrAmbiguous),
		errors.Is(err, catalog.ErrNotExportable),
		errors.Is(err, warmers.ErrPinned),
		errors.Is(err, moves.ErrNothingToAccept),
		errors.Is(err, warmers.ErrNotReady):
		return http.StatusConflict
	case kind == oci.Invalid:
		return http.StatusBadRequest
	case kind == oci.NotFound:
		return http.StatusNotFound
	case kind == oci.NoSpace:
		return http.StatusInsufficientStorage
	case kind == oci.Overloaded:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func reply[T any](w http.ResponseWriter, status int, value T) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
	return nil
}
