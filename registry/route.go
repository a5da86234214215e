package registry

import (
	"net/http"
	"regexp"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
)

// routeKind is what a request asks for. Its value is used as a metric label.
type routeKind string

const (
	noRoute        routeKind = "none"
	manifestRoute  routeKind = "manifest"
	blobRoute      routeKind = "blob"
	tagsRoute      routeKind = "tags"
	referrersRoute routeKind = "referrers"
)

type route struct {
	kind       routeKind
	ref        oci.Reference
	name       string // as the path has it
	namespaced bool   // ?ns= chose the upstream
	bare       bool   // neither that nor the path did
}

type router struct {
	defaultHost string
	named       func(host string) bool
	// recent spares most requests the patterns that names are checked with.
	recent *lru.Cache[routeKey, route]
}

// routeKey is all of a request that decides its route.
type routeKey struct{ host, path, query string }

const (
	maxRecentRoutes = 1024
	maxRouteLength  = 1024
)

func newRouter(defaultHost string, named func(host string) bool) router {
	return router{defaultHost: defaultHost, named: named, recent: bounded.NewLRU[routeKey, route](maxRecentRoutes)}
}

func (rt router) find(r *http.Request) (route, error) {
	key := routeKey{host: r.Host, path: r.URL.Path, query: r.URL.RawQuery}
	if known, ok := rt.recent.Get(key); ok {
		return known, nil
	}
	parsed, err := rt.parse(r)
	if err == nil && len(r.Host)+len(r.RequestURI) <= maxRouteLength {
		rt.recent.Add(key, parsed)
	}
	return parsed, err
}

// parse reads the path from the right, since "blobs" and "manifests" may be part of a name.
func (rt router) parse(r *http.Request) (route, error) {
	path, underAPI := strings.CutPrefix(r.URL.Path, "/v2/")
	path, target := cutLast(path)
	name, section := cutLast(path)
	out := route{kind: noRoute}
	switch {
	case !underAPI || name == "":
	case section == "manifests":
		out.kind = manifestRoute
	case section == "blobs":
		out.kind = blobRoute
	case section == "referrers":
		out.kind = referrersRoute
	case section == "tags" && target == "list":
		out.kind = tagsRoute
	}
	if out.kind == noRoute {
		return out, oci.Errorf(oci.NotMirrored, "%.300q is not a route of the pull API", r.URL.Path)
	}

	var ns string
	if r.URL.RawQuery != "" {
		ns = oci.CanonicalHost(r.URL.Query().Get("ns"))
	}
	// An image that names the mirror itself has its upstream in the path.
	if strings.EqualFold(ns, r.Host) && !rt.named(ns) {
		ns = ""
	}
	out.namespaced = ns != ""
	out.name = name
	host, repo := rt.upstreamOf(name, ns)
	out.bare = ns == "" && repo == name
	var err error
	out.ref.Repo, err = oci.NewRepo(host, repo)
	if err != nil {
		return out, err
	}

	switch {
	case out.kind == tagsRoute:
	case out.kind != manifestRoute || strings.Contains(target, ":"):
		out.ref.Digest, err = oci.ParseDigest(target)
	case oci.ValidTag(target):
		out.ref.Tag = target
	default:
		err = oci.Errorf(oci.NotFound, "%.150q cannot be a tag", target)
	}
	return out, err
}

func cutLast(path string) (before, last string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

var portInPrefix = regexp.MustCompile(`_([0-9]+)$`)

// upstreamOf splits the name in a path into an upstream and its repository.
func (rt router) upstreamOf(name, ns string) (host, repo string) {
	first, rest, nested := strings.Cut(name, "/")
	if strings.Contains(first, "_") {
		withPort := portInPrefix.ReplaceAllString(first, ":$1")
		if bare, _, _ := strings.Cut(withPort, ":"); oci.LooksLikeHost(bare) || rt.named(withPort) {
			first = withPort
		}
	}
	first = oci.CanonicalHost(first)
	switch {
	case ns != "" && nested && first == ns:
		return ns, rest
	case ns != "":
		return ns, name
	case nested && (oci.LooksLikeHost(first) || rt.named(first)):
		return first, rest
	}
	return rt.defaultHost, name
}
