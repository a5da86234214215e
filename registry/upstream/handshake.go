package upstream

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream/internal/outbound"
)

// maxLogins bounds the tokens that are tried for one request.
const maxLogins = 4

// handshake sends one request under one credential, with as many logins as that takes.
type handshake struct {
	endpoint   *endpoint
	request    request
	credential Credential

	// refusals has the registry's answer to each Authorization header that was sent.
	refusals map[string]*oci.Error
	// failedLogins keeps a password from going to one token service twice.
	failedLogins map[challenge.Challenge]error
}

// authenticate sends r with the login that it is expected to need, and again if the answer calls for another.
func (e *endpoint) authenticate(ctx context.Context, r request, c Credential) (*http.Response, error) {
	h := &handshake{
		endpoint:     e,
		request:      r,
		credential:   c,
		refusals:     map[string]*oci.Error{},
		failedLogins: map[challenge.Challenge]error{},
	}
	expected := e.logins.expectedChallenge(r)
	// If this login fails, the token service may have moved, which only the registry can tell.
	first, err := h.logIn(ctx, expected, token{})
	if kind := oci.KindOf(err); kind == oci.RateLimited || kind == oci.Timeout || ctx.Err() != nil {
		return nil, cmp.Or(err, context.Cause(ctx))
	}

	resp, err := h.send(ctx, first.header)
	if err == nil {
		return resp, nil
	}

	refusal := answerOf(err)
	switch {
	case refusal.status == 0:
		return nil, err
	case refusal.redirectedTo != nil:
		return e.followToOtherRegistry(ctx, r, err)
	case !h.loginMayHelp(refusal, first):
		return nil, err
	}

	asked := refusal.challenge
	if asked.Scheme == "" {
		asked = h.findChallenge(ctx, first, expected)
	}
	if asked.Scheme == "" {
		return nil, err
	}

	// A token made for this very request is not worth replacing.
	if first.issued.After(r.created) {
		first = token{}
	}
	return h.retryWithLogin(ctx, asked, first)
}

func (h *handshake) loginMayHelp(refusal answer, sent token) bool {
	// Expiry shows as 401, but as 403 on ECR and 400 on ECR Public.
	if slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, refusal.status) {
		return true
	}
	// skopeo takes its challenge from /v2/, and so never meets what a registry tells strangers.
	if sent.header != "" || refusal.status/100 != 4 {
		return false
	}
	if h.credential != anonymous {
		return true
	}
	// These codes show that the repository itself can be read.
	itemMissing := refusal.code == "MANIFEST_UNKNOWN" || refusal.code == "BLOB_UNKNOWN"
	return refusal.status == http.StatusNotFound && refusal.fromRegistry && !itemMissing
}

// findChallenge is for a refusal that came with none. containerd sees the challenge to
// a request with no login, and skopeo the challenge to /v2/.
func (h *handshake) findChallenge(ctx context.Context, sent token, expected challenge.Challenge) challenge.Challenge {
	if sent.header == "" {
		atRoot, _ := h.endpoint.ping(ctx) // If it fails, it has no challenge.
		return cmp.Or(atRoot.challenge, expected)
	}
	if expected.Scheme != "bearer" {
		return expected
	}

	bare := h.request
	bare.method = http.MethodHead // It costs no quota.
	resp, err := h.endpoint.send(ctx, bare, "")
	if err != nil {
		return expected
	}
	defer discard(resp)
	if !outbound.SameSite(bare.url, resp.Request.URL) {
		return expected
	}
	return cmp.Or(challenge.Parse(resp.Header.Values("Www-Authenticate")), expected)
}

// retryWithLogin sends the request with each login that the challenge allows, until one is not refused.
func (h *handshake) retryWithLogin(ctx context.Context, asked challenge.Challenge, spent token) (*http.Response, error) {
	candidates := challengesToTry(asked, h.request)
	h.endpoint.logins.remember(h.request, candidates[0])
	var firstErr error
	for i := 0; i < min(len(candidates), maxLogins); i++ {
		candidate := candidates[i]
		t, err := h.logIn(ctx, candidate, spent)
		var resp *http.Response
		if err == nil {
			resp, err = h.send(ctx, t.header)
		}

		kind := oci.KindOf(err)
		switch {
		case answerOf(err).redirectedTo != nil:
			return h.endpoint.followToOtherRegistry(ctx, h.request, err)
		case errors.Is(err, oci.ErrPolicy):
			return nil, err
		case kind == oci.Denied && asked.Scheme == "basic":
			return nil, h.judgeBasicLogin(ctx, t, err)
		case kind != oci.Denied && !errors.Is(err, errMayBeOneRepo):
			h.endpoint.logins.remember(h.request, candidate)
			return resp, err
		}
		firstErr = cmp.Or(firstErr, err)
		// The refusal may name a scope that the first challenge did not.
		if next := answerOf(err).challenge; next.Scope != "" && !slices.Contains(candidates, next) {
			candidates = append(candidates, next)
		}
	}
	if resp := h.tryOtherMethod(ctx, candidates[0], firstErr); resp != nil {
		return resp, nil
	}
	return nil, firstErr
}

// tryOtherMethod is for a token service that takes a password by only one of GET and
// POST, and answers the other with an anonymous token. It returns nil if that was not the cause.
func (h *handshake) tryOtherMethod(ctx context.Context, asked challenge.Challenge, refusal error) *http.Response {
	c, logins := h.credential, h.endpoint.logins
	realm, err := realmOf(asked, h.request.url)
	registryRefused := statusOf(refusal) != 0
	if err != nil || !registryRefused || asked.Scheme != "bearer" || c.Password == "" || c.refreshToken() != "" {
		return nil
	}

	service := tokenService{endpoint: h.endpoint, realm: realm, service: asked.Service}
	method := service.methodsFor(c)[1]
	t, err := service.ask(ctx, method, c, asked.Scope)
	if err != nil {
		return nil
	}
	resp, err := h.send(ctx, t.header)
	if err != nil {
		return nil
	}
	logins.postFirst.Store(method == http.MethodPost)
	logins.tokens.Add(tokenKey{credential: c, asked: asked}, t)
	return resp
}

func (h *handshake) logIn(ctx context.Context, asked challenge.Challenge, spent token) (token, error) {
	if err := h.failedLogins[asked]; err != nil {
		return token{}, err
	}
	t, err := h.endpoint.authorization(ctx, h.request, h.credential, asked, spent)
	if oci.KindOf(err) == oci.LoginRejected {
		h.failedLogins[asked] = err
	}
	return t, err
}

// send turns any answer but a success into an error, and does not repeat a request that was refused.
func (h *handshake) send(ctx context.Context, authorization string) (*http.Response, error) {
	if refusal := h.refusals[authorization]; refusal != nil {
		return nil, refusal
	}
	resp, err := h.endpoint.send(ctx, h.request, authorization)
	if err != nil || succeeded(resp) {
		return resp, err
	}
	h.refusals[authorization] = h.endpoint.confirmRefusal(ctx, h.request, failure(resp, h.request.url))
	return nil, h.refusals[authorization]
}

// judgeBasicLogin tells a bad password from a good one that may not read one repository.
func (h *handshake) judgeBasicLogin(ctx context.Context, sent token, refusal error) error {
	if h.credential == anonymous {
		return refusal
	}
	ping := h.endpoint.pingRequest()
	resp, err := h.endpoint.send(ctx, ping, sent.header)
	if err == nil && failure(resp, ping.url).Kind == oci.Denied {
		return &oci.Error{Kind: oci.LoginRejected, Err: refusal}
	}
	return refusal
}

func succeeded(resp *http.Response) bool { return resp.StatusCode/100 == 2 }
