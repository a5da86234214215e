package cloud

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/larder/larder/registry/upstream/internal/credentials"
)

const (
	// azureScope gives a token that is good for registries only, not for managing resources.
	azureScope = "https://containerregistry.azure.net/.default"
	// azureUsername marks a password as one of ACR's refresh tokens.
	azureUsername = "00000000-0000-0000-0000-000000000000"
	// azureTokenLife is what ACR documents, for a token that does not state its own.
	azureTokenLife  = 3 * time.Hour
	maxExchangeBody = 1 << 20
)

// azureRegistry is one Azure Container Registry, which exchanges a token of Microsoft Entra for one of its own.
type azureRegistry struct {
	host    string
	network Network
}

// Load implements [credentials.Source].
func (r azureRegistry) Load(ctx context.Context, _ string) (credentials.Answer, error) {
	identity, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
		ClientOptions: azcore.ClientOptions{Transport: &http.Client{Transport: r.network.Identity}},
		// The authority comes from the pod's own environment, and may be a private cloud's.
		DisableInstanceDiscovery: true,
	})
	if err != nil {
		return credentials.Answer{}, ACR.failure(err)
	}
	entra, err := identity.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{azureScope}})
	if err != nil {
		return credentials.Answer{}, ACR.failure(err)
	}
	token, err := r.exchange(ctx, entra.Token)
	if err != nil {
		return credentials.Answer{}, ACR.failure(err)
	}
	return answer(azureUsername, token, expiryOf(token)), nil
}

func (r azureRegistry) exchange(ctx context.Context, entraToken string) (string, error) {
	form := url.Values{"grant_type": {"access_token"}, "service": {r.host}, "access_token": {entraToken}}
	target := "https://" + r.host + "/oauth2/exchange"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := r.network.Registry.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close() //nolint:errcheck // Only read.

	var reply struct {
		RefreshToken string `json:"refresh_token"`
	}
	// The body stays out of the error, since it could quote a token.
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxExchangeBody)).Decode(&reply)
	if resp.StatusCode != http.StatusOK || reply.RefreshToken == "" {
		return "", fmt.Errorf("%s answered %d, with no token; does the identity have the role AcrPull there?",
			target, resp.StatusCode)
	}
	return reply.RefreshToken, nil
}

func expiryOf(token string) time.Time {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256})
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil || claims.Expiry == nil {
		return time.Now().Add(azureTokenLife)
	}
	return claims.Expiry.Time()
}
