package credentials

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
)

// dockerHubKey is the only key under which Docker's library looks for Docker Hub.
const dockerHubKey = "https://index.docker.io/v1/"

// DockerConfig is a Docker config or a podman auth file, with its credential helpers.
type DockerConfig struct {
	Path string
	// Names are those that the registry may have in the file, the preferred one first.
	Names []Name
}

// Name is a registry's host, and what stands before a repository's name there.
type Name struct{ Host, Prefix string }

// Load implements [Source]. As with podman, the longest HOST/PATH key that holds a repository wins.
func (d DockerConfig) Load(context.Context, string) (Answer, error) {
	file, err := ReadDockerConfig(d.Path)
	if err != nil {
		return Answer{}, err
	}
	byKey := keysOf(file)
	var forHost Credential
	for _, name := range d.Names {
		forHost, err = hostLogin(*file, name.Host, byKey)
		if err != nil {
			return Answer{}, err
		}
		if forHost != (Credential{}) {
			break
		}
	}
	pick := func(repo string) Credential { return cmp.Or(d.namespaceLogin(byKey, repo), forHost) }
	return Answer{For: pick, Life: defaultLife}, nil
}

// keysOf gives the file's entries under one spelling of each key.
func keysOf(file *configfile.ConfigFile) map[key]types.AuthConfig {
	byKey := map[key]types.AuthConfig{}
	for _, text := range slices.Sorted(maps.Keys(file.AuthConfigs)) {
		auth := file.AuthConfigs[text]
		k := parseKey(text)
		k.path = strings.TrimRight(k.path, "/")
		keys := []key{k}
		if strings.Contains(text, "://") {
			keys = append(keys, key{host: k.host}) // To Docker and podman, a URL stands for its whole host.
		}
		for _, k := range keys {
			// A key that is spelled as docker login spells it comes before the other spellings.
			if credentialOf(byKey[k]) == (Credential{}) || text == k.host || text == dockerHubKey {
				byKey[k] = auth
			}
		}
	}
	return byKey
}

func (d DockerConfig) namespaceLogin(byKey map[key]types.AuthConfig, repo string) Credential {
	for _, name := range d.Names {
		parts := strings.Split(name.Prefix+repo, "/")
		for length := len(parts); length > 0; length-- {
			k := key{host: oci.CanonicalHost(name.Host), path: strings.Join(parts[:length], "/")}
			if found := credentialOf(byKey[k]); found != (Credential{}) {
				return found
			}
		}
	}
	return Credential{}
}

// hostLogin asks the host's helper, or else takes its entry. Docker's library is
// shown no other entry, since it would pick any one that starts with the host.
func hostLogin(file configfile.ConfigFile, host string, byKey map[key]types.AuthConfig) (Credential, error) {
	wanted := key{host: oci.CanonicalHost(host)}
	spelling := wanted.host
	if spelling == oci.DockerHub {
		spelling = dockerHubKey
	}
	file.AuthConfigs = map[string]types.AuthConfig{spelling: byKey[wanted]}
	auth, err := file.GetAuthConfig(host)
	return credentialOf(auth), err
}

func credentialOf(auth types.AuthConfig) Credential {
	return Credential{
		Username:      auth.Username,
		Password:      auth.Password,
		IdentityToken: auth.IdentityToken,
		RegistryToken: auth.RegistryToken,
	}
}

// ReadDockerConfig parses the file, and runs no helper.
func ReadDockerConfig(path string) (*configfile.ConfigFile, error) {
	content, err := text.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the Docker config: %w", err)
	}
	file, err := config.LoadFromReader(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("reading the Docker config %s: %w", path, cmp.Or(checkAuths(file), err))
	}
	return file, nil
}

// checkAuths names an entry whose auth cannot be decoded, which the error of Docker's library does not.
func checkAuths(file *configfile.ConfigFile) error {
	for _, name := range slices.Sorted(maps.Keys(file.AuthConfigs)) {
		auth := file.AuthConfigs[name].Auth
		decoded, err := base64.StdEncoding.DecodeString(auth)
		hasUser := bytes.IndexByte(decoded, ':') > 0
		if auth != "" && (err != nil || !hasUser) {
			return fmt.Errorf(`the "auth" of %.200q must be USER:PASSWORD in base64`, name)
		}
	}
	return nil
}
