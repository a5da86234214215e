// Package pullsecret reads pull secrets as the kubelet does, which is stricter than Docker in some ways
// and looser in others. Larder must not count on a login that a node would not send.
//
// The rules are those of pkg/credentialprovider in Kubernetes 1.34.
package pullsecret

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Login is a user name and password. The kubelet takes nothing else from a pull secret.
type Login struct{ Username, Password string }

// Config holds the logins of one pull secret, by the registry address that each was written under.
type Config map[string]Login

// ErrMalformed is the error for a secret that makes the kubelet fail every pull of a pod that names it.
var ErrMalformed = errors.New("it is malformed")

type entry struct{ Username, Password, Email, Auth string }

// Parse reads the content of a .dockerconfigjson key.
func Parse(content []byte) (Config, error) {
	var file struct {
		Auths       map[string]entry
		HTTPHeaders map[string]string
	}
	// The parser's error could quote a password.
	if json.Unmarshal(content, &file) != nil {
		return nil, fmt.Errorf("%w: it is not a Docker config in JSON", ErrMalformed)
	}
	return configOf(file.Auths)
}

// ParseLegacy reads the content of a .dockercfg key.
func ParseLegacy(content []byte) (Config, error) {
	var entries map[string]entry
	if json.Unmarshal(content, &entries) != nil {
		return nil, fmt.Errorf("%w: it is not a .dockercfg in JSON", ErrMalformed)
	}
	return configOf(entries)
}

func configOf(entries map[string]entry) (Config, error) {
	config := Config{}
	for address, e := range entries {
		login, valid := e.login()
		if !valid {
			return nil, fmt.Errorf("%w: an auth field is not USER:PASSWORD in base64", ErrMalformed)
		}
		config[address] = login
	}
	return config, nil
}

func (e entry) login() (login Login, valid bool) {
	if e.Auth == "" {
		return Login{Username: e.Username, Password: e.Password}, true
	}
	encoding := base64.RawStdEncoding
	if strings.HasSuffix(strings.TrimSpace(e.Auth), "=") {
		encoding = base64.StdEncoding
	}
	decoded, err := encoding.DecodeString(e.Auth)
	login.Username, login.Password, valid = strings.Cut(string(decoded), ":")
	return login, valid && err == nil
}
