package registry

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/larder/larder/registry/access"
	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

const challenged oci.Kind = "challenged"

// errChallenged is the failure of a request that was asked to log in.
var errChallenged = oci.Errorf(challenged, "a token is needed")

// gate lets clients read private content with their own credentials.
type gate struct {
	grants      *access.Grants
	tokens      *access.Tokens
	externalURL string
}

func (g *gate) claimOf(r *http.Request) (claim access.Claim, valid bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return claim, false
	}
	return g.tokens.Open(token)
}

// serve tries without the client's credentials first, so that a public image
// costs no round trip, and is open whoever fetched it.
func (g *gate) serve(p *pull, repo mirror.Repo, serve func(*pull, mirror.Repo) error) error {
	name := p.route.ref.Repo
	claim, valid := g.claimOf(p.request)
	valid = valid && claim.Repo == name
	anonymous := valid && claim.Credential == (upstream.Credential{})
	deadline := p.start.Add(mirror.AnswerWithin)
	repo = repo.AnswerBy(deadline)

	private := g.grants.Private(name)
	refused := false
	if anonymous || !private {
		err := serve(p, repo)
		if err == nil && private && p.outcome == mirror.Miss {
			g.grants.NotePrivate(name, false)
		}
		if anonymous || p.status != 0 || !credentialsMayHelp(err) {
			return err
		}
		// A 404 from memory may be older than a push.
		kind := oci.KindOf(err)
		refused = kind == oci.Denied || kind == oci.LoginRejected || kind == oci.NotFound && p.outcome != mirror.Hit
	}
	if !valid {
		g.challenge(p, p.request, p.route)
		return errChallenged
	}

	tooLate := oci.Errorf(oci.Timeout, "%s has not confirmed the credentials in time", name.Host)
	ctx, cancel := context.WithDeadlineCause(p.ctx, deadline, tooLate)
	defer cancel()
	err := g.grants.Authorize(ctx, access.Subject{Ref: p.route.ref, IsBlob: p.route.kind == blobRoute}, claim.Credential)
	if err == nil {
		err = serve(p, repo.As(claim.Credential))
	}
	if err == nil && refused {
		g.grants.NotePrivate(name, true)
	}
	// What was cached while the repository was public is still open.
	if private && p.status == 0 && credentialsMayHelp(err) {
		openErr := serve(p, repo)
		if p.status != 0 {
			return openErr
		}
	}
	return err
}

// credentialsMayHelp includes 404, behind which some registries hide private
// repositories, and outages, through which known credentials go on working.
func credentialsMayHelp(err error) bool {
	kind := oci.KindOf(err)
	return kind != "" && kind != oci.Invalid && kind != oci.Overloaded && kind != oci.Corrupt && kind != oci.Unsupported
}

// challenge names the upstream in the realm, since containerd sends no ?ns= there. The ping has no route.
func (g *gate) challenge(w http.ResponseWriter, r *http.Request, at route) {

	base := g.externalURL
	if base == "" {
		scheme := "http://"
		if r.TLS != nil {
			scheme = "https://"
		}
		base = scheme + r.Host
	}

	realm, scope := base+tokenPath, ""
	if at.name != "" {
		realm += "?ns=" + url.QueryEscape(at.ref.Repo.Host)
		scope = fmt.Sprintf(`,scope="repository:%s:pull"`, at.name)
	}
	// Without this containerd would go on sending a token that has expired.
	if r.Header.Get("Authorization") != "" {
		scope += `,error="invalid_token"`
	}
	w.Header().Set("Www-Authenticate", fmt.Sprintf(`Bearer realm=%q,service="larder"%s`, realm, scope))
}
