package upstream

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// lacksRegistryMarkers reports whether an answer has nothing that only a registry would send.
func (a answer) lacksRegistryMarkers() bool { return !a.fromRegistry && a.challenge.Scheme == "" }

// confirmRefusal tells a registry's refusal from that of a firewall, a proxy, an ingress with
// no backend or a wrong URL. Those give the same answer at /v2/, and say nothing about the image.
func (e *endpoint) confirmRefusal(ctx context.Context, r request, refusal *oci.Error) *oci.Error {
	a := answerOf(refusal)
	mayBePolicy := r.method == http.MethodHead && slices.Contains(policyStatuses, a.status)
	isRefusal := oci.Refused(refusal) || mayBePolicy
	if !isRefusal || !a.lacksRegistryMarkers() {
		return refusal
	}
	if refusal.Kind == oci.NotFound && r.method == http.MethodHead {
		return refusal // No 404 to a HEAD has a body. The GET that follows it will tell.
	}

	atRoot, err := e.ping(ctx)
	switch {
	case err != nil:
		return oci.Errorf(oci.Unreachable, "%s, which may not be the registry's own answer: %w", a.text, err)
	case atRoot.status != a.status || !atRoot.lacksRegistryMarkers():
		return refusal
	case refusal.Kind == oci.NotFound:
		return oci.Errorf(oci.Unreachable, "no registry answers at %s: everything there is %d", e.api, a.status)
	}
	return oci.Errorf(oci.Unreachable, "a firewall or proxy blocks %s: everything there is %d %s, with no registry error",
		e.api, a.status, http.StatusText(a.status))
}

// blocked reports whether a token service's refusal is a firewall's: a page that an anonymous client gets too.
func (s tokenService) blocked(ctx context.Context, refusal answer) bool {
	if refusal.status != http.StatusForbidden || refusal.isJSON {
		return false
	}
	_, err := s.ask(ctx, http.MethodGet, anonymous, "")
	toStranger := answerOf(err)
	return toStranger.status == refusal.status && !toStranger.isJSON
}

// isRegistry reports whether /v2/ is answered as by a registry, and not by a proxy that has one page for everything.
func (e *endpoint) isRegistry(ctx context.Context) bool {
	atRoot, err := e.ping(ctx)
	return err == nil && atRoot.isRegistryRoot()
}

func (a answer) isRegistryRoot() bool {
	return !a.lacksRegistryMarkers() || a.status == http.StatusOK && !a.isPage
}

// checkNotAPage keeps such a proxy's page from being taken for content.
func (e *endpoint) checkNotAPage(ctx context.Context, resp *http.Response) error {
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") && !e.isRegistry(ctx) {
		return oci.Errorf(oci.Unreachable, "%s answered with a web page in place of content", resp.Request.URL.Host)
	}
	return nil
}
