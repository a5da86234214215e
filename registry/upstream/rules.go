package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/oci"
)

// ErrRule is wrapped by the error for a repository that the mirror's own allow or deny rules refuse.
var ErrRule = errors.New("the mirror's rules refuse it")

// ruleError is a refusal by a rule. No login would change it.
type ruleError string

func (e ruleError) Error() string { return string(e) }
func (ruleError) Unwrap() []error { return []error{ErrRule, oci.ErrPolicy} }

// rules say which of an upstream's repositories the mirror may use.
type rules struct {
	upstream    string
	allow, deny []patterns.Repo
}

func (u Upstream) rules() (r rules, err error) {
	r.upstream = u.Name
	// Read as no rule, it would allow all that it seems to forbid.
	if u.Allow != nil && len(u.Allow) == 0 {
		cause := errors.New(`an empty list would allow everything; leave it out, or write deny: ["*"]`)
		return r, &yamldoc.FieldError{Key: "allow", Err: cause}
	}
	r.allow, err = u.parsePatterns("allow", u.Allow)
	if err != nil {
		return r, err
	}
	r.deny, err = u.parsePatterns("deny", u.Deny)
	return r, err
}

func (u Upstream) parsePatterns(key string, texts []string) (parsed []patterns.Repo, err error) {
	for i, text := range texts {
		pattern, err := patterns.ParseName(u.Name, text)
		if err != nil {
			return nil, &yamldoc.FieldError{Key: key, Index: i, Err: err}
		}
		parsed = append(parsed, pattern)
	}
	return parsed, nil
}

// check returns nil if repo may be used. A deny rule comes before any allow rule.
func (r rules) check(repo oci.Repo) error {
	matches := func(pattern patterns.Repo) bool { return pattern.Matches(repo) }
	if i := slices.IndexFunc(r.deny, matches); i >= 0 {
		return refusal(fmt.Sprintf("the mirror refuses %s by the rule \"deny: %s\" of upstream %s",
			repo, r.deny[i].Name(), r.upstream))
	}
	if len(r.allow) == 0 || slices.ContainsFunc(r.allow, matches) {
		return nil
	}
	var allowed []string
	for _, pattern := range r.allow {
		allowed = append(allowed, pattern.Name())
	}
	return refusal(fmt.Sprintf("the mirror refuses %s, which is outside the rule \"allow: %.300s\" of upstream %s",
		repo, strings.Join(allowed, ", "), r.upstream))
}

func refusal(message string) error { return &oci.Error{Kind: oci.Denied, Err: ruleError(message)} }

// addRules puts those of a named upstream before those of any wildcard.
func (s *Set) addRules(u Upstream) {
	r, _ := u.rules() // They have been validated.
	switch {
	case len(r.allow) == 0 && len(r.deny) == 0:
	case u.wildcard():
		s.rules = append(s.rules, r)
	default:
		s.rules = slices.Insert(s.rules, 0, r)
	}
}

// rulesOf gives a host's own rules, or else those of the first wildcard that matches it and has any.
func (s *Set) rulesOf(host string) rules {
	for _, r := range s.rules {
		if glob.Glob(patterns.PlainHost(r.upstream), patterns.PlainHost(host)) {
			return r
		}
	}
	return rules{}
}

// OriginOf is [Set.Origin] for one repository. If a rule refuses that, the error wraps [ErrRule].
func (s *Set) OriginOf(repo oci.Repo) (*Origin, error) {
	if err := s.rulesOf(repo.Host).check(repo); err != nil {
		return nil, err
	}
	return s.Origin(repo.Host)
}
