package moves

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// frozen is the delay of a tag that never follows a move.
const (
	frozen     = time.Duration(math.MaxInt64)
	frozenText = "frozen"
)

// Rule is an entry of tag-delay in the configuration file.
type Rule struct {
	Repositories []string `yaml:"repositories"`
	// Tags, if set, limits the rule to the tags that match. "*" stands for any run of characters.
	Tags []string `yaml:"tags"`
	// Delay is a time such as "24h", or "frozen".
	Delay string `yaml:"delay"`
}

// Validate checks the rule.
func (r Rule) Validate() error {
	_, err := r.parse()
	return err
}

type rule struct {
	repos patterns.Repos
	tags  []string
	delay time.Duration
}

func (r Rule) parse() (parsed rule, err error) {
	parsed.repos, err = patterns.ParseRepos(r.Repositories)
	if err != nil {
		return parsed, err
	}
	for i, tag := range r.Tags {
		if !oci.ValidTag(strings.ReplaceAll(tag, "*", "x")) {
			cause := fmt.Errorf("%.200q is not a pattern of tags, such as v1.*: * is the only wildcard", tag)
			return parsed, &yamldoc.FieldError{Key: "tags", Index: i, Err: cause}
		}
	}
	parsed.tags = r.Tags

	if r.Delay == frozenText {
		parsed.delay = frozen
		return parsed, nil
	}
	parsed.delay, err = time.ParseDuration(r.Delay)
	if err != nil || parsed.delay < 0 {
		cause := fmt.Errorf("it must be a time such as 30m or 72h, or %s, not %.100q", frozenText, r.Delay)
		return parsed, &yamldoc.FieldError{Key: "delay", Err: cause}
	}
	return parsed, nil
}

type rules []rule

// delayOf gives the delay of the first rule that matches, or 0.
func (all rules) delayOf(name storage.TagName) time.Duration {
	matchesTag := func(pattern string) bool { return glob.Glob(pattern, name.Tag) }
	for _, r := range all {
		if r.repos.Match(name.Repo) && (len(r.tags) == 0 || slices.ContainsFunc(r.tags, matchesTag)) {
			return r.delay
		}
	}
	return 0
}
