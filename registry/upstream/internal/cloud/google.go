package cloud

import (
	"context"

	"golang.org/x/oauth2/google"

	"github.com/larder/larder/registry/upstream/internal/credentials"
)

const (
	googleScope    = "https://www.googleapis.com/auth/cloud-platform"
	googleUsername = "oauth2accesstoken"
)

// artifactRegistry is Google's Artifact Registry, which takes an access token as a password.
type artifactRegistry struct{}

// Load implements [credentials.Source].
func (artifactRegistry) Load(ctx context.Context, _ string) (credentials.Answer, error) {
	tokens, err := google.DefaultTokenSource(ctx, googleScope)
	if err != nil {
		return credentials.Answer{}, GAR.failure(err)
	}
	token, err := tokens.Token()
	if err != nil {
		return credentials.Answer{}, GAR.failure(err)
	}
	return answer(googleUsername, token.AccessToken, token.Expiry), nil
}
