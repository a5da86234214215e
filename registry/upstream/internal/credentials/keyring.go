package credentials

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// key is the HOST[/PATH] under which a Docker config or a plugin gives a credential.
type key struct{ host, path string }

func parseKey(text string) key {
	text = strings.TrimPrefix(text, "https://")
	text = strings.TrimPrefix(text, "http://")
	host, repoPath, _ := strings.Cut(text, "/")
	// Old clients wrote the API's URL, as in https://index.docker.io/v1/.
	if first, rest, _ := strings.Cut(repoPath, "/"); first == "v1" || first == "v2" {
		repoPath = rest
	}
	return key{host: oci.CanonicalHost(host), path: strings.TrimLeft(repoPath, "/")}
}

// matches follows the kubelet: a wildcard spans one label of the host, and the path is a prefix.
func (k key) matches(host, repo string) bool {
	matched, _ := path.Match(strings.ReplaceAll(k.host, ".", "/"), strings.ReplaceAll(host, ".", "/"))
	return matched && strings.HasPrefix(repo+"/", k.path)
}

type entry struct {
	key        key
	credential Credential
}

// Keyring holds credentials under keys that are matched as the kubelet matches them.
type Keyring struct{ entries []entry }

func (k *Keyring) add(byKey map[string]Credential) {
	for _, text := range slices.Sorted(maps.Keys(byKey)) {
		k.entries = append(k.entries, entry{key: parseKey(text), credential: byKey[text]})
	}
	slices.SortStableFunc(k.entries, func(a, b entry) int {
		longerPath := cmp.Compare(len(b.key.path), len(a.key.path))
		exactHost := strings.Compare(b.key.host, a.key.host) // "*" sorts before every letter and digit.
		return cmp.Or(longerPath, exactHost)
	})
}

// Match lists the credentials for a repository, that of the longest key first.
func (k Keyring) Match(host, repo string) (found []Credential) {
	for _, e := range k.entries {
		if e.key.matches(host, repo) && e.credential != (Credential{}) {
			found = append(found, e.credential)
		}
	}
	return found
}
