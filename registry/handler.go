// Package registry serves the pull side of the OCI distribution API from a mirror.
package registry

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

// Config holds the dependencies and settings of the pull API. Only Mirror is required.
type Config struct {
	Mirror *mirror.Mirror
	// DefaultUpstream serves requests that name none. It is Docker Hub if empty.
	DefaultUpstream string
	// MaxBlobResponses, if not 0, is the load past which containerd is sent to the origin.
	MaxBlobResponses int
	// Grants, if set, lets clients read private images with their own credentials.
	Grants *access.Grants
	// TokenSecret, if set, makes tokens work on every replica.
	TokenSecret func() []byte
	// ExternalURL is where clients reach the API, if not at the address that they name.
	ExternalURL string
	// Users, if set, are the only ones who may pull.
	Users    *access.Htpasswd
	Activity *Activity

	Log    *slog.Logger
	Meter  metric.Meter
	Tracer trace.Tracer
}

type handler struct {
	mirror   *mirror.Mirror
	router   router
	gate     *gate // nil unless clients may log in
	users    *access.Htpasswd
	log      *slog.Logger
	tracer   trace.Tracer
	metrics  *metrics
	activity *Activity
	load     shedder
}

// NewHandler returns the pull API.
func NewHandler(c Config) (http.Handler, error) {
	metrics, err := newMetrics(c.Meter)
	var g *gate
	if err == nil && c.Grants != nil {
		g = &gate{grants: c.Grants, externalURL: c.ExternalURL, tokens: access.NewTokens(c.TokenSecret)}
	}
	activity := c.Activity
	if activity == nil {
		activity = NewActivity()
	}
	return &handler{
		gate:     g,
		users:    c.Users,
		mirror:   c.Mirror,
		router:   newRouter(oci.CanonicalHost(cmp.Or(c.DefaultUpstream, oci.DockerHub)), c.Mirror.Names),
		log:      cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		tracer:   c.Tracer,
		metrics:  metrics,
		activity: activity,
		load:     shedder{limit: int64(c.MaxBlobResponses)},
	}, err
}

var (
	apiVersion = []string{"registry/2.0"}
	noSniff    = []string{"nosniff"}
)

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header()["Docker-Distribution-Api-Version"] = apiVersion
	w.Header()["X-Content-Type-Options"] = noSniff
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case h.gate != nil && r.URL.Path == tokenPath && (reads || r.Method == http.MethodPost):
		h.serveToken(w, r)
	case !reads:
		w.Header().Set("Allow", "GET, HEAD")
		writeError(w, http.StatusMethodNotAllowed, "UNSUPPORTED", "Larder is a read-only mirror: push to the upstream")
	case h.users != nil && !h.isUser(r):
		w.Header().Set("Www-Authenticate", `Basic realm="larder"`)
		writeError(w, http.StatusUnauthorized, "UNAUTHORIZED", "this mirror needs a login")
	case r.URL.Path == "/v2/" || r.URL.Path == "/v2":
		h.servePing(w, r)
	case r.URL.RawQuery == "ns="+oci.ProbeHost:
		w.WriteHeader(http.StatusTeapot)
	default:
		h.servePull(w, r)
	}
}

func (h *handler) isUser(r *http.Request) bool {
	user, password, given := r.BasicAuth()
	return given && h.users.Allows(r.Context(), user, password)
}

// servePing challenges if clients may log in, since podman and Docker learn of that only here.
func (h *handler) servePing(w http.ResponseWriter, r *http.Request) {
	if h.gate != nil {
		if _, valid := h.gate.claimOf(r); !valid {
			h.gate.challenge(w, r, route{})
			writeFailure(w, noRoute, errChallenged)
			return
		}
	}
	writeJSON(w, http.StatusOK, struct{}{})
}

func (h *handler) servePull(w http.ResponseWriter, r *http.Request) {
	p := h.begin(w, r)
	err := h.serve(p)
	h.finish(p, err)
	switch {
	case err == nil:
	case p.status == 0:
		writeFailure(w, p.route.kind, err)
	default:
		// Closing short is the one failure that containerd recovers from.
		p.Flush()
		panic(http.ErrAbortHandler)
	}
}

func (h *handler) serve(p *pull) (err error) {
	p.route, err = h.router.find(p.request)
	if err != nil {
		return err
	}
	if p.route.bare && p.route.kind == blobRoute {
		p.route.ref.Repo = h.repoOfBareBlob(p)
	}
	repo, err := h.mirror.Repo(p.route.ref.Repo)
	if err != nil {
		return err
	}

	p.upstream = repo.Upstream()
	if p.route.namespaced {
		p.Header()["Oci-Namespace"] = []string{p.route.ref.Repo.Host}
	}

	if h.gate != nil {
		return h.gate.serve(p, repo, h.serveFrom)
	}
	err = h.serveFrom(p, repo)
	if oci.KindOf(err) == oci.Denied && !errors.Is(err, oci.ErrPolicy) {
		err = fmt.Errorf("%w; without %s this mirror has no private images", err, setting.Name("--client-credentials"))
	}
	return err
}

func (h *handler) serveFrom(p *pull, repo mirror.Repo) error {
	switch p.route.kind {
	case manifestRoute:
		return serveManifest(p, repo)
	case blobRoute:
		done, err := h.load.admit(p, repo)
		if err != nil {
			return err
		}
		defer done()
		return serveBlob(p, repo)
	case tagsRoute:
		return serveTags(p, repo)
	default:
		return serveReferrers(p, repo)
	}
}
