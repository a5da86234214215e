package accounts

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	reviewPath    = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	reviewBody    = `{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`
	maxReviewSize = 1 << 20
)

// reviewer gives the name of a token's user, or "" if the token is not valid.
type reviewer func(ctx context.Context, token string) (user string, err error)

// newReviewer also returns the server's own namespace. Its reviews are SelfSubjectReviews,
// which any account may make, where a TokenReview would need a ClusterRole.
func newReviewer(kubeconfig string) (review reviewer, namespace string, err error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	own, err := loader.ClientConfig()
	if err != nil {
		return nil, "", err
	}
	namespace, _, err = loader.Namespace()
	if err != nil {
		return nil, "", err
	}

	// With the server's own token or certificate on it, a review would be about the server.
	config := rest.AnonymousClientConfig(own)
	config.UserAgent = "larder"
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, "", err
	}
	server, _, err := rest.DefaultServerUrlFor(own)
	if err != nil {
		return nil, "", err
	}
	url := server.JoinPath(reviewPath).String()
	review = func(ctx context.Context, token string) (string, error) {
		return reviewToken(ctx, transport, url, token)
	}
	return review, namespace, nil
}

// reviewToken uses a bare transport, which follows no redirect with the token.
func reviewToken(ctx context.Context, transport http.RoundTripper, url, token string) (user string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(reviewBody))
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close() //nolint:errcheck // Only read.

	if response.StatusCode == http.StatusUnauthorized {
		return "", nil
	}
	if response.StatusCode/100 != 2 {
		return "", fmt.Errorf("a SelfSubjectReview was answered with %s", response.Status)
	}
	var review authenticationv1.SelfSubjectReview
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReviewSize)).Decode(&review); err != nil {
		return "", fmt.Errorf("reading a SelfSubjectReview: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}
