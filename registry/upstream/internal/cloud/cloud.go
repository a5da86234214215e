// Package cloud logs in to the registries of AWS, Google and Azure with the identity that the process has there.
// The vendors' libraries find that identity. Nothing is written to disk.
package cloud

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// Name is a cloud's registry service, as the configuration spells it.
type Name string

// The services.
const (
	ECR Name = "ecr"
	GAR Name = "gar"
	ACR Name = "acr"
)

// domains has the endings of each service's hosts.
var domains = map[Name][]string{
	ECR: {".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".on.aws", ".on.amazonwebservices.com.cn"},
	GAR: {".pkg.dev", ".gcr.io"},
	ACR: {".azurecr.io", ".azurecr.cn", ".azurecr.us"},
}

var exampleHosts = map[Name]string{
	ECR: "ACCOUNT.dkr.ecr.REGION.amazonaws.com",
	GAR: "LOCATION-docker.pkg.dev or gcr.io",
	ACR: "NAME.azurecr.io",
}

// Validate checks that n is one of the services.
func (n Name) Validate() error {
	if domains[n] == nil {
		return fmt.Errorf("it must be ecr, gar or acr, not %.100q", string(n))
	}
	return nil
}

// Owns reports whether u is an HTTPS address of one of the service's registries. A token goes nowhere else.
func (n Name) Owns(u *url.URL) bool {
	if u.Scheme != "https" || u.Port() != "" && u.Port() != "443" {
		return false
	}
	host := strings.ToLower(u.Hostname())
	switch {
	case n == ECR:
		_, isECR := parseECRHost(host) // Anyone can have a host under amazonaws.com.
		return isECR
	case n == GAR && host == "gcr.io":
		return true
	}
	return slices.ContainsFunc(domains[n], func(domain string) bool { return strings.HasSuffix(host, domain) })
}

// MayOwn reports whether a wildcard of hosts can match one of the service's.
func (n Name) MayOwn(wildcard string) bool {
	ending := strings.ToLower(wildcard[strings.LastIndexByte(wildcard, '*')+1:])
	return slices.ContainsFunc(domains[n], func(domain string) bool {
		return strings.HasSuffix(ending, domain) || strings.HasSuffix(domain, ending)
	})
}

// ErrNotOwn is the error for a login that is set for another registry than the service's.
func (n Name) ErrNotOwn(registry string) error {
	return fmt.Errorf("a login to %s goes only to https://%s, and %s is not that", n, exampleHosts[n], registry)
}

// Network is how a login reaches the other side.
type Network struct {
	// Registry leads to the registry itself, and follows no redirect.
	Registry http.RoundTripper
	// Identity leads to Microsoft Entra. The other vendors' libraries make their own connections.
	Identity http.RoundTripper
}

// Source returns the logins for a registry that the service owns.
func (n Name) Source(host string, network Network) credentials.Source {
	switch n {
	case ECR:
		registry, _ := parseECRHost(host)
		return registry
	case GAR:
		return artifactRegistry{}
	default:
		return azureRegistry{host: host, network: network}
	}
}

// minLife keeps a token that seems to have expired, as when clocks differ, from being fetched for each request.
const minLife = time.Second

// answer has a token renewed when half of its life has passed, which leaves the other half to ride out a failure.
func answer(username, token string, expires time.Time) credentials.Answer {
	login := credentials.Credential{Username: username, Password: token}
	return credentials.Answer{
		For:        func(string) credentials.Credential { return login },
		Life:       max(time.Until(expires)/2, minLife),
		ValidUntil: expires,
	}
}

// failure puts a library's error, which may be a page long, on one line.
func (n Name) failure(err error) error {
	return fmt.Errorf("logging in to %s: %.600s", n, strings.Join(strings.Fields(err.Error()), " "))
}
