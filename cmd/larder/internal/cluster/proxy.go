package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/warmers/api"
)

const maxStatusSize = 1 << 20

// Role is the access that a command needs. An install named NAME has a Kubernetes Role NAME-ROLE for each.
type Role string

// A Reader may look. Changes and exports need an Admin.
const (
	Reader Role = "reader"
	Admin  Role = "admin"
)

// Client calls the install's API as the account of a role. If Kubernetes
// fails a call, the error is a [*RefusedError] or an [*UnreachableError].
func (i Install) Client(role Role) api.Client {
	proxy := i.cluster.server.JoinPath("api/v1/namespaces", i.namespace, "services", i.proxyName, "proxy")
	transport := proxyTransport{install: i, role: role, tokens: &tokenSource{install: i, role: role}}
	return api.Client{Server: proxy.String(), Transport: transport}
}

func (i Install) explain(err error, role Role) error {
	needed := fmt.Sprintf("the Role %s-%s in the namespace %q", i.name, role, i.namespace)
	return i.cluster.explain(err, i.String(), needed)
}

// proxyTransport adds the account's token, and tells the API server's own answers from those that it relays.
type proxyTransport struct {
	install Install
	role    Role
	tokens  *tokenSource
}

func (t proxyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := t.tokens.get(request.Context())
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close() // A RoundTripper must, whatever happens.
		}
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Set(api.KubernetesTokenHeader, token)
	response, err := t.install.cluster.transport.RoundTrip(request)
	if err != nil {
		return nil, t.install.explain(err, t.role)
	}
	// Larder's errors are application/problem+json.
	isJSON := strings.HasPrefix(response.Header.Get("Content-Type"), "application/json")
	switch {
	case response.StatusCode/100 == 3:
		// Larder sends none, and the user's credentials would go wherever it led.
		_ = response.Body.Close()
		return nil, refusedf("%s answered with a redirect, which is not followed", t.install)
	case response.StatusCode == http.StatusNotFound && isJSON:
		// The proxy says so of a Service that has not been given any endpoints yet.
		cause := fmt.Errorf("its Service has no endpoints, or is gone: %w", readStatus(response))
		return nil, &UnreachableError{target: t.install.String(), cause: cause}
	case response.StatusCode >= http.StatusBadRequest && isJSON:
		return nil, t.install.explain(readStatus(response), t.role)
	}
	return response, nil
}

// readStatus turns the API server's answer into an error, and closes it.
func readStatus(response *http.Response) error {
	defer response.Body.Close() //nolint:errcheck // Only read.
	status := metav1.Status{Message: response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxStatusSize)).Decode(&status) // The status line will do.
	status.Code = int32(response.StatusCode)
	return &apierrors.StatusError{ErrStatus: status}
}
