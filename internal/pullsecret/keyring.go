package pullsecret

import (
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
)

// dockerHubKey is what https://index.docker.io/v1/ comes to. It serves Docker Hub only if no other key does.
const dockerHubKey = "index.docker.io"

// Keyring holds the logins of a pod's pull secrets, under keys of the form HOST[/PATH].
type Keyring map[string][]Login

// Add puts a secret's logins after those that the keyring has.
func (k Keyring) Add(config Config) {
	for _, address := range slices.Sorted(maps.Keys(config)) {
		if key, valid := keyOf(address); valid {
			k[key] = append(k[key], config[address])
		}
	}
}

func keyOf(address string) (key string, valid bool) {
	if !strings.HasPrefix(address, "https://") && !strings.HasPrefix(address, "http://") {
		address = "https://" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return "", false
	}
	// Old clients wrote the API's URL.
	if strings.HasPrefix(u.Path, "/v1/") || strings.HasPrefix(u.Path, "/v2/") {
		u.Path = u.Path[len("/v1"):]
	}
	if u.Path == "/" {
		return u.Host, true
	}
	return u.Host + u.Path, true
}

// For lists the logins for a repository, in the order in which the kubelet tries them.
func (k Keyring) For(host, repo string) (logins []Login) {
	// Backwards, a longer path comes before its prefix, and a name before a wildcard.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(k))) {
		if matches(key, host, repo) {
			logins = append(logins, k[key]...)
		}
	}
	if len(logins) == 0 && host == "docker.io" {
		logins = append(logins, k[dockerHubKey]...)
	}
	// An empty login is a try without one, which callers make anyway.
	return slices.DeleteFunc(logins, func(login Login) bool { return login == Login{} })
}

// matches lets a wildcard span one label of the host, but not the port. The path is a prefix, even of half a word.
func matches(key, host, repo string) bool {
	pattern, err := url.Parse("https://" + key)
	if err != nil {
		return false
	}
	image := url.URL{Host: host}
	labelsAsFolders := func(u *url.URL) string { return strings.ReplaceAll(u.Hostname(), ".", "/") }
	sameHost, _ := path.Match(labelsAsFolders(pattern), labelsAsFolders(&image)) // A bad pattern matches nothing.
	return sameHost && pattern.Port() == image.Port() && strings.HasPrefix("/"+repo, pattern.Path)
}
