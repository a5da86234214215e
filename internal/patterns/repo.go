// Package patterns matches repositories and tags against what operators write in rules and lists.
package patterns

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/oci"
)

// officialPrefix is what people leave out of the names of Docker Hub's official images.
const officialPrefix = "library/"

// Repo matches repositories. "*" stands for any run of characters, within the host or within the name.
type Repo struct {
	host, name string
}

// ParseName reads a pattern for the repositories of one upstream, whose host it leaves out.
func ParseName(host, name string) (Repo, error) {
	host = PlainHost(host)
	if rest, hasHost := strings.CutPrefix(name, host+"/"); hasHost {
		return Repo{}, fmt.Errorf("%.300q starts with the upstream's own name; write %.300q", name, rest)
	}
	if _, err := oci.NewRepo(host, withoutWildcards(name)); err != nil {
		return Repo{}, fmt.Errorf("%.300q is not a pattern of repository names, such as team/*: "+
			"it must be lower-case and have no tag, and * is the only wildcard", name)
	}
	if host == oci.DockerHub && !strings.ContainsAny(name, "/*") {
		name = officialPrefix + name
	}
	return Repo{host: host, name: name}, nil
}

func withoutWildcards(pattern string) string { return strings.ReplaceAll(pattern, "*", "x") }

// PlainHost leaves out the port of HTTPS, since naming it leads to the same registry.
func PlainHost(host string) string { return oci.CanonicalHost(strings.TrimSuffix(host, ":443")) }

// Matches reports whether the pattern takes in repo, however that is spelt.
func (p Repo) Matches(repo oci.Repo) bool {
	host := PlainHost(repo.Host)
	if !glob.Glob(p.host, host) {
		return false
	}
	short := strings.TrimPrefix(repo.Name, officialPrefix)
	if host != oci.DockerHub || strings.Contains(short, "/") {
		return glob.Glob(p.name, repo.Name)
	}
	return glob.Glob(p.name, short) || glob.Glob(p.name, officialPrefix+short)
}

// Name is the pattern without its host.
func (p Repo) Name() string { return p.name }

// ParseRepo reads a pattern for repositories of any upstream, such as ghcr.io/team/*. "*" alone matches all.
func ParseRepo(text string) (Repo, error) {
	if text == "*" {
		return Repo{host: "*", name: "*"}, nil
	}
	host, name, hasName := strings.Cut(text, "/")
	isHost := oci.LooksLikeHost(host) || host == "*"
	if !hasName || !isHost || !oci.ValidHost(withoutWildcards(host)) {
		return Repo{}, fmt.Errorf("%.300q needs a registry and then a name, as in docker.io/library/* or ghcr.io/team/app",
			text)
	}
	return ParseName(host, name)
}

// Repos is a list of patterns, of which any one may match.
type Repos []Repo

// ParseRepos reads the value of a rule's "repositories", which cannot be empty.
func ParseRepos(texts []string) (Repos, error) {
	const key = "repositories"
	if len(texts) == 0 {
		return nil, &yamldoc.FieldError{Key: key, Err: errors.New(`name some, such as [ghcr.io/team/*], or ["*"] for all`)}
	}
	var all Repos
	for i, text := range texts {
		pattern, err := ParseRepo(text)
		if err != nil {
			return nil, &yamldoc.FieldError{Key: key, Index: i, Err: err}
		}
		all = append(all, pattern)
	}
	return all, nil
}

// Match reports whether any of the patterns takes in repo.
func (all Repos) Match(repo oci.Repo) bool {
	return slices.ContainsFunc(all, func(p Repo) bool { return p.Matches(repo) })
}
