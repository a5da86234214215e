package server

import (
	"strings"

	"github.com/larder/larder/internal/signatures"
	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

// signatureEntry is a rule whose files are read only by the commands that verify.
type signatureEntry struct {
	rule signatures.Rule
	// locate gives an error the entry's place in the configuration file.
	locate func(error) error
}

// policyScope is the repositories that an entry of a policy is for.
type policyScope struct {
	repositories []string
	locate       func(error) error
}

// checkScopes refuses a policy for a registry that is not an upstream, since a misspelt one would protect nothing.
func (s Sections) checkScopes(upstreams *upstream.Set) error {
	for _, scope := range s.scopes {
		for i, pattern := range scope.repositories {
			host, _, _ := strings.Cut(pattern, "/")
			if strings.Contains(host, "*") {
				continue
			}
			if _, err := upstreams.Origin(oci.CanonicalHost(host)); err != nil {
				return scope.locate(&yamldoc.FieldError{Key: "repositories", Index: i, Err: err})
			}
		}
	}
	return nil
}

// Verifier reads the keys and trusted roots of the policy for signatures. It is nil if there is none.
func (s Sections) Verifier() (preflight.Verifier, error) {
	if len(s.signatures) == 0 {
		return nil, nil
	}
	policy := new(signatures.Policy)
	for _, entry := range s.signatures {
		if err := policy.Add(entry.rule); err != nil {
			return nil, entry.locate(err)
		}
	}
	return policy, nil
}

// policies describes the rules of the configuration, for the status.
func (s *Settings) policies() (all []api.Policy) {
	add := func(kind, scope, setting string) {
		if setting != "" {
			all = append(all, api.Policy{Kind: kind, For: scope, Setting: setting})
		}
	}
	for _, u := range s.upstreams {
		add("credentials", u.Name, u.Credentials)
		for _, e := range u.URLs {
			add("credentials", u.Name+" at "+e.URL, e.Credentials)
		}
		add("allow", u.Name, strings.Join(u.Allow, ", "))
		add("deny", u.Name, strings.Join(u.Deny, ", "))
	}
	for _, rule := range s.tagDelays {
		scope := strings.Join(rule.Repositories, ", ")
		if len(rule.Tags) > 0 {
			scope += ", tags " + strings.Join(rule.Tags, ", ")
		}
		add("tag-delay", scope, rule.Delay)
	}
	for _, entry := range s.signatures {
		add("signatures", strings.Join(entry.rule.Repositories, ", "), entry.rule.String())
	}
	return all
}
