package server

import (
	"strings"

	"github.com/larder/larder/warmers/api"
)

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
	return all
}
