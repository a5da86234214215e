package upstream

import (
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

// source is one place to ask for content: a repository at an endpoint, under one login.
type source struct {
	endpoint *endpoint
	repo     string     // as image names have it
	client   Credential // if set, it is used in place of the mirror's own login
}

// path is the repository's name at the endpoint.
func (s source) path() string { return s.endpoint.repoPrefix + s.repo }

// role tells the requests that a direct pull would make from those that only go on with a download.
type role int

const (
	opening      role = iota // a new request, subject to back-offs and to the time limit on waiting for a slot
	queued                   // a download's first request, once its clients have their headers: it waits for its slot
	prefetching              // the first request for a blob that nobody has asked for; its refusal holds up no other
	continuation             // the main connection of a download under way, which no back-off holds up
	extraRange               // a range on an extra connection
)

// isNew reports whether the upstream has yet to grant what the request asks for.
func (r role) isNew() bool { return r == opening || r == queued || r == prefetching }

// isOptional reports whether a direct pull would not have made the request.
func (r role) isOptional() bool { return r == extraRange || r == prefetching }

// request is a call to a registry's API.
type request struct {
	source
	created   time.Time
	method    string
	route     string // "manifests", "blobs", "tags" or "referrers"
	url       *url.URL
	accept    string
	anonymous bool // leave the mirror's credentials out
	watch     watch

	// The rest is for blobs.
	rangeHeader string
	role        role
	bulk        bool // it holds one of the slots for blobs
	// relayed is set if a client reads the body at its own pace. It then holds a slot only until the headers.
	relayed bool
	// signed, if set, keeps where the registry redirected to, for the next request for the same blob.
	signed *atomic.Pointer[url.URL]
}

func (s source) newRequest(method, route, target string) request {
	return request{
		source:  s,
		created: time.Now(),
		method:  method,
		route:   route,
		url:     s.endpoint.api.JoinPath(s.path(), route, target),
	}
}

// pingRequest asks for the root of the API, which every registry answers.
func (e *endpoint) pingRequest() request {
	return request{source: source{endpoint: e}, method: http.MethodGet, url: e.api}
}
