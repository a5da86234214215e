package upstream

import (
	"slices"
	"strings"

	"github.com/larder/larder/internal/challenge"
)

// resource is what one token scope covers. ACR uses a different scope for tag lists than for pulls.
type resource struct {
	repo    string
	tagList bool
}

func (r request) resource() resource { return resource{repo: r.repo, tagList: r.route == "tags"} }

// usualScope is the scope that the specification gives a pull.
func (s source) usualScope() string { return "repository:" + s.path() + ":pull" }

// expectedChallenge is what r would probably be asked for. It is empty if nothing has been asked yet.
func (l *logins) expectedChallenge(r request) challenge.Challenge {
	if known, ok := l.challenges.Get(r.resource()); ok {
		return known
	}
	var expected challenge.Challenge
	if latest := l.latest.Load(); latest != nil {
		expected = *latest
		expected.Scope = r.usualScope()
	}
	return expected
}

func (l *logins) remember(r request, answered challenge.Challenge) {
	l.challenges.Add(r.resource(), answered)
	answered.Scope = ""
	l.latest.Store(&answered)
}

// challengesToTry gives a challenge with each scope that is worth trying: the one that it names,
// that and the usual one together as containerd asks, and the usual one alone as skopeo asks.
func challengesToTry(asked challenge.Challenge, r request) (candidates []challenge.Challenge) {
	usual := r.usualScope()
	scopes := []string{asked.Scope, asked.Scope + " " + usual, usual}
	switch {
	case asked.Scope == "" || asked.Scope == usual:
		scopes = []string{usual}
	case slices.Contains(strings.Fields(asked.Scope), usual):
		scopes = []string{asked.Scope, usual}
	}
	for _, scope := range scopes {
		asked.Scope = scope
		candidates = append(candidates, asked)
	}
	return candidates
}
