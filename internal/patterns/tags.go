package patterns

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/larder/larder/registry/oci"
)

const (
	// MaxTags is the most tags that one pattern selects.
	MaxTags = 100
	// maxExpression bounds a range and a regular expression.
	maxExpression = 500
)

// TagPattern stands for those of a repository's tags that fit a range of versions, a regular expression, or both.
type TagPattern struct {
	Repository string `json:"repository" yaml:"repository"`
	// Semver is a range such as ">=1.30 <2".
	Semver string `json:"semver,omitempty" yaml:"semver"`
	// Regex may match any part of a tag, unless it has ^ and $.
	Regex string `json:"regex,omitempty" yaml:"regex"`
	// Newest is how many of the matching tags are wanted. 0 stands for [MaxTags].
	Newest int `json:"newest,omitempty" yaml:"newest"`
}

// String spells the pattern as a line of a plain list, which [ParseTagPattern] reads.
func (p TagPattern) String() string {
	line := p.Repository
	if p.Semver != "" {
		line += ` semver="` + p.Semver + `"`
	}
	if p.Regex != "" {
		line += ` regex="` + p.Regex + `"`
	}
	if p.Newest != 0 {
		line += " newest=" + strconv.Itoa(p.Newest)
	}
	return line
}

var (
	patternLine = regexp.MustCompile(`^\S+\s(.*\s)?(semver|regex|newest)\s*=`)
	optionStart = regexp.MustCompile(`\s+([A-Za-z][\w-]+)\s*=`)
)

// IsTagPattern reports whether a line is meant as a pattern, well-formed or not.
func IsTagPattern(line string) bool {
	return strings.Contains(line, "=") && patternLine.MatchString(line)
}

// ParseTagPattern reads REPOSITORY [semver=RANGE] [regex=EXPRESSION] [newest=N], and checks it. Quotes are optional.
func ParseTagPattern(line string) (p TagPattern, err error) {
	options := optionStart.FindAllStringSubmatchIndex(line, -1)
	var seen []string
	// Each value runs up to the next option.
	for _, option := range slices.Backward(options) {
		key, value := line[option[2]:option[3]], unquote(line[option[1]:])
		line = line[:option[0]]
		if slices.Contains(seen, key) {
			return p, fmt.Errorf("%s is given twice", key)
		}
		seen = append(seen, key)
		if err := p.Set(key, value); err != nil {
			return p, err
		}
	}
	p.Repository = unquote(line)
	return p.Checked()
}

func unquote(text string) string {
	return strings.TrimSpace(strings.Trim(text, " \t,\"'`“”‘’"))
}

// Set gives one field its value as text.
func (p *TagPattern) Set(key, value string) (err error) {
	switch key {
	case "repository":
		p.Repository = value
	case "semver":
		p.Semver = value
	case "regex":
		p.Regex = value
	case "newest":
		p.Newest, err = strconv.Atoi(value)
		if err != nil || p.Newest == 0 {
			return errNewest(value)
		}
	default:
		return fmt.Errorf("a pattern has no %.100q, only a repository, semver, regex and newest", key)
	}
	return nil
}

func errNewest(given string) error {
	return fmt.Errorf("newest must be a number from 1 to %d, not %.100q", MaxTags, given)
}

// Checked returns the pattern with its repository spelled out, or what is wrong with it.
func (p TagPattern) Checked() (TagPattern, error) {
	s, err := p.Compile()
	if err == nil {
		p.Repository = s.Repo.String()
	}
	return p, err
}

// Selector is a pattern that is ready for use.
type Selector struct {
	Repo   oci.Repo
	ranges *semver.Constraints // may be nil
	regex  *regexp.Regexp
	newest int
}

// Compile checks the pattern.
func (p TagPattern) Compile() (s Selector, err error) {
	ref, err := oci.ParseReference(p.Repository)
	switch {
	case err != nil:
		return s, err
	case ref.Digest != "" || strings.HasSuffix(p.Repository, ":"+ref.Tag):
		return s, fmt.Errorf("a pattern takes a repository with no tag or digest, not %.300q", p.Repository)
	case p.Semver == "" && p.Regex == "":
		return s, errors.New(`a pattern needs semver or regex; semver "*" takes all released versions`)
	case p.Newest < 0 || p.Newest > MaxTags:
		return s, errNewest(strconv.Itoa(p.Newest))
	case max(len(p.Semver), len(p.Regex)) > maxExpression:
		return s, fmt.Errorf("semver and regex can each have %d characters", maxExpression)
	}

	s = Selector{Repo: ref.Repo, newest: cmp.Or(p.Newest, MaxTags)}
	if p.Semver != "" {
		s.ranges, err = semver.NewConstraint(p.Semver)
		if err != nil {
			return s, fmt.Errorf(`semver %q is not a range such as ">=1.30 <2", "~1.4" or "1.x"`, p.Semver)
		}
	}
	s.regex, err = regexp.Compile(p.Regex)
	if err != nil {
		return s, fmt.Errorf("regex: %w", err)
	}
	return s, nil
}

// Matches reports whether a tag fits, however old it is. The tags of signatures never do.
func (s Selector) Matches(tag string) bool {
	if !s.regex.MatchString(tag) || !oci.ValidTag(tag) || IsAttachment(tag) {
		return false
	}
	if s.ranges == nil {
		return true
	}
	version, isVersion := versionOf(tag)
	return isVersion && s.ranges.Check(version)
}

// dateOrBuild matches a tag such as 20240101, which as a version would be newer than every release.
var dateOrBuild = regexp.MustCompile(`^v?[0-9]{5,}($|-)`)

func versionOf(tag string) (*semver.Version, bool) {
	version, err := semver.NewVersion(tag)
	return version, err == nil && !dateOrBuild.MatchString(tag)
}

// Select returns the wanted tags, newest first, and the number of all that match.
func (s Selector) Select(tags []string) (selected []string, matching int) {
	var ranked []rankedTag
	for _, tag := range tags {
		if s.Matches(tag) {
			ranked = append(ranked, rankedTag{tag: tag, rank: rankOf(tag)})
		}
	}
	slices.SortFunc(ranked, func(a, b rankedTag) int {
		return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(b.tag, a.tag))
	})
	for _, r := range ranked[:min(len(ranked), s.newest)] {
		selected = append(selected, r.tag)
	}
	return selected, len(ranked)
}

type rankedTag struct{ tag, rank string }

var number = regexp.MustCompile(`[0-9]+`)

// rankOf gives a text that orders tags from old to new. Versions come after other tags, and a release after its
// pre-releases. Unlike in semver, every run of digits counts as a number, so that -r10 comes after -r9.
func rankOf(tag string) string {
	rank := "0 " + tag
	if v, isVersion := versionOf(tag); isVersion {
		const release = "~" // It comes after all characters of a tag.
		rank = fmt.Sprintf("1 %d.%d.%d %s", v.Major(), v.Minor(), v.Patch(), cmp.Or(v.Prerelease(), release))
	}
	return number.ReplaceAllStringFunc(rank, func(digits string) string { return fmt.Sprintf("%020s", digits) })
}
