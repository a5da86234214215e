package upstream

import (
	"net/http"
	"net/url"
	"time"

	"github.com/larder/larder/internal/yamldoc"
	"github.com/larder/larder/registry/upstream/internal/cloud"
	"github.com/larder/larder/registry/upstream/internal/credentials"
)

// cloudError points err, if there is one, to the key that names the cloud.
func cloudError(err error) error {
	if err == nil {
		return nil
	}
	return &yamldoc.FieldError{Key: "credentials", Err: err}
}

func (u Upstream) validateClouds(addresses []address) error {
	for i, e := range u.endpoints() {
		service, api := cloud.Name(e.Credentials), addresses[i].api
		if service != "" && !service.Owns(api) {
			return cloudError(service.ErrNotOwn(api.Scheme + "://" + api.Host))
		}
	}
	return nil
}

func (u Upstream) validateWildcardCloud() error {
	if service := cloud.Name(u.Credentials); service != "" && !service.MayOwn(u.Name) {
		return cloudError(service.ErrNotOwn(u.Name))
	}
	return nil
}

// cloudOf is the cloud whose login the endpoint uses, or "". A wildcard may also match hosts that are not the cloud's.
func (e *endpoint) cloudOf(settings EndpointConfig) cloud.Name {
	if service := cloud.Name(settings.Credentials); service.Owns(e.api) {
		return service
	}
	return ""
}

func (e *endpoint) cloudSource(settings endpointTemplate) credentials.Source {
	// The address guard is for where an upstream may lead. The identity service is the pod's own.
	identity := &http.Transport{
		Proxy:             func(r *http.Request) (*url.URL, error) { return e.set.proxy(r.URL) },
		TLSClientConfig:   settings.tls,
		DisableKeepAlives: true,
	}
	return e.cloud.Source(e.api.Hostname(), cloud.Network{Registry: e.network, Identity: identity})
}

// CloudLogin is how the mirror's login to a cloud's registry stands.
type CloudLogin struct {
	// Cloud is "ecr", "gar" or "acr".
	Cloud string `json:"cloud"`
	// ValidUntil is when the token ends. It is zero while there is none.
	ValidUntil time.Time `json:"validUntil,omitzero"`
	// Problem says why the last login or renewal failed.
	Problem string `json:"problem,omitempty"`
}

func (e *endpoint) cloudLogin() *CloudLogin {
	if e.cloud == "" {
		return nil
	}
	validUntil, err := e.credentials.State()
	login := &CloudLogin{Cloud: string(e.cloud), ValidUntil: validUntil}
	if err != nil {
		login.Problem = err.Error()
	}
	return login
}
