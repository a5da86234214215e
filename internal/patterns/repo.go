// Package patterns matches repositories and tags against what operators write in rules and lists.
package patterns

import (
	"fmt"
	"strings"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/registry/oci"
)

// Repo matches repositories. "*" stands for any run of characters, within the host or within the name.
type Repo struct {
	host, name string
}

// ParseName reads a pattern for the repositories of one upstream, whose host it leaves out.
func ParseName(host, name string) (Repo, error) {
	host = oci.CanonicalHost(host)
	if rest, hasHost := strings.CutPrefix(name, host+"/"); hasHost {
		return Repo{}, fmt.Errorf("%.300q starts with the upstream's own name; write %.300q", name, rest)
	}
	if _, err := oci.NewRepo(host, withoutWildcards(name)); err != nil {
		return Repo{}, fmt.Errorf("%.300q is not a pattern of repository names, such as team/*: "+
			"it must be lower-case and have no tag, and * is the only wildcard", name)
	}
	if host == oci.DockerHub && !strings.ContainsAny(name, "/*") {
		name = "library/" + name
	}
	return Repo{host: host, name: name}, nil
}

func withoutWildcards(pattern string) string { return strings.ReplaceAll(pattern, "*", "x") }

// Matches reports whether the pattern takes in repo.
func (p Repo) Matches(repo oci.Repo) bool {
	return glob.Glob(p.host, repo.Host) && glob.Glob(p.name, repo.Name)
}

// Name is the pattern without its host.
func (p Repo) Name() string { return p.name }
