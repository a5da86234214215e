package cloudtest

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/larder/larder/internal/rig"
)

// demand refuses a call that departs from the vendor's protocol, and reports whether it did not.
func demand(w http.ResponseWriter, holds bool) bool {
	if !holds {
		http.Error(w, "the call does not follow the protocol", http.StatusBadRequest)
	}
	return holds
}

func sendJSON(w http.ResponseWriter, body string) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body)
}

func (c *Cloud) standInForAWS(identity Identity, url string) {
	c.Service, c.username = "ecr", "AWS"
	c.Host, c.Wildcard = "123456789012.dkr.ecr.eu-west-1.amazonaws.com", "*.amazonaws.com"
	const keyID = "ASIASTANDIN"
	podToken, key, session := c.newSecret(), c.newSecret(), c.newSecret()
	podTokenFile := rig.File(c.t, podToken)
	inAnHour := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)

	if identity == IRSA {
		c.Env = append(c.Env, "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/larder",
			"AWS_WEB_IDENTITY_TOKEN_FILE="+podTokenFile)
	} else {
		c.Env = append(c.Env, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+url+"/v1/credentials",
			"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE="+podTokenFile)
	}
	c.identity.HandleFunc("GET /v1/credentials", func(w http.ResponseWriter, r *http.Request) {
		if demand(w, r.Header.Get("Authorization") == podToken) {
			sendJSON(w, fmt.Sprintf(`{"AccessKeyId": "%s", "SecretAccessKey": "%s", "Token": "%s", "Expiration": "%s"}`,
				keyID, key, session, inAnHour))
		}
	})

	assumeRole := func(w http.ResponseWriter, r *http.Request) {
		if demand(w, r.FormValue("Action") == "AssumeRoleWithWebIdentity" && r.FormValue("WebIdentityToken") == podToken) {
			_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>
				<SessionToken>%s</SessionToken><Expiration>%s</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
				keyID, key, session, inAnHour)
		}
	}
	c.identity.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetAuthorizationToken") {
			assumeRole(w, r)
			return
		}
		signature := r.Header.Get("Authorization")
		signedForECR := strings.Contains(signature, keyID) && strings.Contains(signature, "/eu-west-1/ecr/")
		if demand(w, signedForECR && r.Header.Get("X-Amz-Security-Token") == session) {
			token, expires := c.issue(opaque)
			login := c.keepSecret(base64.StdEncoding.EncodeToString([]byte(c.username + ":" + token)))
			sendJSON(w, fmt.Sprintf(`{"authorizationData": [{"authorizationToken": "%s", "expiresAt": %.3f}]}`,
				login, float64(expires.UnixMilli())/1000))
		}
	})
}

func (c *Cloud) standInForGoogle() {
	c.Service, c.username = "gar", "oauth2accesstoken"
	c.Host, c.Wildcard = "europe-docker.pkg.dev", "*.pkg.dev"
	const route = "GET /computeMetadata/v1/instance/service-accounts/default/token"
	c.identity.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
		if demand(w, r.Header.Get("Metadata-Flavor") == "Google") {
			token, _ := c.issue(opaque)
			sendJSON(w, fmt.Sprintf(`{"access_token": "%s", "expires_in": %d, "token_type": "Bearer"}`,
				token, int(c.tokenLife.Seconds())))
		}
	})
}

func (c *Cloud) standInForAzure() {
	c.Service, c.username = "acr", "00000000-0000-0000-0000-000000000000"
	c.Host, c.Wildcard = "example.azurecr.io", "*.azurecr.io"
	podToken, entraToken := c.newSecret(), c.newSecret()
	authority := "https://" + c.front.Listener.Addr().String()
	c.Env = append(c.Env, "AZURE_AUTHORITY_HOST="+authority, "AZURE_TENANT_ID=tenant", "AZURE_CLIENT_ID=larder",
		"AZURE_FEDERATED_TOKEN_FILE="+rig.File(c.t, podToken))

	c.identity.HandleFunc("GET /tenant/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		tenant := authority + "/tenant"
		sendJSON(w, fmt.Sprintf(`{"issuer": "%s/v2.0", "authorization_endpoint": "%s/oauth2/v2.0/authorize",
			"token_endpoint": "%s/oauth2/v2.0/token"}`, tenant, tenant, tenant))
	})
	c.identity.HandleFunc("POST /tenant/oauth2/v2.0/token", func(w http.ResponseWriter, r *http.Request) {
		forRegistries := strings.Contains(r.FormValue("scope"), "https://containerregistry.azure.net/.default")
		if demand(w, forRegistries && r.FormValue("client_assertion") == podToken) {
			sendJSON(w, fmt.Sprintf(`{"access_token": "%s", "expires_in": 3600, "token_type": "Bearer"}`, entraToken))
		}
	})
	c.identity.HandleFunc("POST /oauth2/exchange", func(w http.ResponseWriter, r *http.Request) {
		hasToken := r.FormValue("grant_type") == "access_token" && r.FormValue("access_token") == entraToken
		if demand(w, hasToken && r.FormValue("service") == c.Host) {
			token, _ := c.issue(asJWT)
			sendJSON(w, fmt.Sprintf(`{"refresh_token": "%s"}`, token))
		}
	})
}

func asJWT(secret string, expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"exp": %d}`, expires.Unix())
	return encode([]byte(`{"alg": "RS256"}`)) + "." + encode(claims) + "." + encode([]byte(secret))
}
