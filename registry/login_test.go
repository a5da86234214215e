package registry_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

var logins = map[string]upConfig{
	"bearer": {Auth: registrytest.Bearer, Quirks: quirks{RedirectBlobs: true}},
	"basic":  {Auth: registrytest.Basic, Quirks: quirks{RedirectBlobs: true}},
	"ECR":    {Auth: registrytest.Basic, Quirks: quirks{ExpiredStatus: 403}},
}

func withPassword(path string, patterns ...string) func(*upstream.Config) {
	return func(c *upstream.Config) {
		c.Upstreams[0].Username = "robot"
		c.Upstreams[0].PasswordFile = path
		c.Upstreams[0].CredentialsFor = patterns
	}
}

func TestRejectedLoginIsLoudAndPullsGoOn(t *testing.T) {
	for name, login := range logins {
		t.Run(name, func(t *testing.T) {
			password := rig.File(t, "\ufeffhunter2\r\n")
			options := rig.Options{Upstream: login, Configure: withPassword(password)}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				r.Up.SetAccount("robot", "hunter2", "app")
				image := r.Up.AddImage("app", "v1", kib)
				r.Pull("app", "v1", image)

				r.Up.SetAccount("robot", "rotated-password", "app")
				r.Up.ExpireTokens()
				r.Pull("app", "v1", image)
				r.Pull("public", "v1", r.Up.AddImage("public", "v1", kib))
				fresh := r.Up.AddImage("app", "v2", kib)
				require.Equal(t, http.StatusForbidden, r.Get(rig.ManifestPath("app", "v2")).Status)
				require.Regexp(t, "ERROR.*rejected the configured credentials", r.Logs.String())
				require.NotContains(t, r.Logs.String(), "hunter2")

				require.NoError(t, os.WriteFile(password, []byte("rotated-password"), 0o600))
				r.Pull("app", "v2", fresh)
			})
		})
	}
}

func TestRepositoryDeniedToAGoodLoginIsRefusedNotStale(t *testing.T) {
	for name, login := range logins {
		t.Run(name, func(t *testing.T) {
			options := rig.Options{Upstream: login, Configure: withPassword(rig.File(t, "pw"))}
			rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
				r.Up.SetAccount("robot", "pw", "app")
				r.Pull("app", "v1", r.Up.AddImage("app", "v1"))
				r.Up.SetAccount("robot", "pw")
				r.Up.ExpireTokens()
				require.Equal(t, http.StatusForbidden, r.Get(v1).Status)
				require.NotContains(t, r.Logs.String(), "rejected")
			})
		})
	}
}

func TestCredentialsCanBeLimitedToRepositories(t *testing.T) {
	r := start(t, rig.Options{Upstream: logins["bearer"], Configure: withPassword(rig.File(t, "pw"), "shared/*")})
	r.Up.SetAccount("robot", "pw", "shared/base/go", "app")
	r.Pull("shared/base/go", "v1", r.Up.AddImage("shared/base/go", "v1"))
	r.Up.AddImage("app", "v1")
	require.Equal(t, http.StatusForbidden, r.Get(v1).Status)
}

func TestTokensAreReusedAndRenewedBeforeTheyExpire(t *testing.T) {
	options := rig.Options{Upstream: upConfig{Auth: registrytest.Bearer, TokenLife: 2 * time.Second}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		r.Up.AddImage("app", "v1")
		asked := 0
		rig.Eventually(t, "the token is renewed", func() bool {
			asked++
			require.Equal(t, http.StatusOK, r.Head(v1).Status)
			return r.Up.Count(match{Path: "/token"}) == 2
		})
		require.Greater(t, asked, 2)
		require.Equal(t, asked+1, r.Up.Count(match{Path: "/manifests/"}), "only the very first request is challenged")
	})
}

func TestDockerConfigIsReadAgainWhenItChanges(t *testing.T) {
	config := rig.File(t, "{}")
	r := start(t, rig.Options{Upstream: logins["bearer"], Configure: func(c *upstream.Config) {
		c.DockerConfig = config
		c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: "docker.io", URL: c.Upstreams[0].URL})
	}})
	r.Up.AddImage("a/b", "v1")
	for i, c := range []struct{ ns, entry string }{
		{"up.test", `"up.test": {"auth": "%[2]s"}`},
		{"up.test", `"` + r.Up.URL + `/v1/": {"username": "robot", "password": "%[1]s"}`},
		{"up.test", `"up.test": {"identitytoken": "%[1]s"}`},
		{"docker.io", `"https://index.docker.io/v1/": {"auth": "%[2]s"}`},
		{"docker.io", `"docker.io": {"auth": "%[2]s"}`},
	} {
		password := fmt.Sprint("pw", i)
		r.Up.SetAccount("robot", password, "a/b")
		r.Up.ExpireTokens()
		r.Up.AddImage("a/b", password)
		path := rig.ManifestPath("a/b", password) + "?ns=" + c.ns
		require.Equal(t, http.StatusForbidden, r.Get(path).Status)
		auth := base64.StdEncoding.EncodeToString([]byte("robot:" + password))
		content := fmt.Sprintf(`{"auths": {`+c.entry+`}}`, password, auth)
		require.NoError(t, os.WriteFile(config, []byte(content), 0o600))
		require.Equal(t, http.StatusOK, r.Get(path).Status, c.entry)
	}
}

func TestHelperIsAskedAgainWhenItsPasswordExpires(t *testing.T) {
	bin, secret := t.TempDir(), rig.File(t, "first")
	script := fmt.Sprintf("#!/bin/sh\nread -r password <%s\n"+
		"printf '{\"Username\":\"AWS\",\"Secret\":\"%%s\"}' \"$password\"\n", secret)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "docker-credential-fake"), []byte(script), 0o700))
	t.Setenv("PATH", bin)
	r := rig.New(t, rig.Options{Upstream: logins["ECR"], Configure: func(c *upstream.Config) {
		c.DockerConfig = rig.File(t, `{"credHelpers": {"up.test": "fake"}}`)
	}})
	for _, password := range []string{"first", "second"} {
		require.NoError(t, os.WriteFile(secret, []byte(password), 0o600))
		r.Up.SetAccount("AWS", password, "app")
		r.Pull("app", password, r.Up.AddImage("app", password, kib))
	}
	require.NotContains(t, r.Logs.String(), "ERROR")
}

func TestTokenRefusedForOneRepositoryLeavesTheLoginAlone(t *testing.T) {
	r := start(t, rig.Options{Upstream: logins["bearer"], Configure: withPassword(rig.File(t, "pw"))})
	r.Up.SetAccount("robot", "pw", "app")
	r.Up.Inject(fault{Match: match{Path: "/token"}, Status: 401, Times: 1})
	require.Equal(t, http.StatusForbidden, r.Get(rig.ManifestPath("other", "v1")).Status)
	r.Pull("app", "v1", r.Up.AddImage("app", "v1"))
}

func TestRejectedLoginHiddenBehind404KeepsTheCachedTag(t *testing.T) {
	r := start(t, rig.Options{Upstream: logins["bearer"], Configure: withPassword(rig.File(t, "pw"))})
	r.Up.SetAccount("robot", "pw")
	image := r.Up.AddImage("app", "v1")
	r.Pull("app", "v1", image)
	r.Up.SetAccount("robot", "rotated")
	r.Up.ExpireTokens()
	r.Up.Delete("app", "v1")
	r.Pull("app", "v1", image)
	require.Equal(t, http.StatusNotFound, r.Get(rig.ManifestPath("app", "v2")).Status)
}

func TestRememberedTokenServiceThatFailsDoesNotKeepTheRegistryFromBeingAsked(t *testing.T) {
	r := start(t, rig.Options{Upstream: logins["bearer"]})
	r.Pull("app", "v1", r.Up.AddImage("app", "v1"))
	r.Up.Inject(fault{Match: match{Path: "/token"}, Status: 404})
	r.Get(rig.ManifestPath("other", "v1"))
	require.Positive(t, r.Up.Count(match{Path: "/v2/other/"}))
}

func TestEachNamespaceGetsItsOwnLogin(t *testing.T) {
	const auths = `{"up.test/red": {"username": "red", "password": "pw"},
"up.test/blue": {"username": "blue", "password": "pw"}}`
	for name, configure := range map[string]func(*upstream.Config){
		"Docker config": func(c *upstream.Config) { c.DockerConfig = rig.File(t, `{"auths": `+auths+`}`) },
		"plugin": func(c *upstream.Config) {
			answer := rig.File(t, `{"cacheKeyType": "Registry", "auth": `+auths+`}`)
			c.Upstreams[0].CredentialProvider = []string{"cat", answer}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, rig.Options{Upstream: logins["basic"], Configure: configure})
			for _, team := range []string{"red", "blue"} {
				r.Up.SetAccount(team, "pw", team+"/app")
				r.Pull(team+"/app", "v1", r.Up.AddImage(team+"/app", "v1", kib))
			}
		})
	}
}

func TestNullAuthsAreNoCredentials(t *testing.T) {
	r := start(t, rig.Options{Configure: func(c *upstream.Config) {
		c.DockerConfig = rig.File(t, `{"auths": null}`)
		c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: "docker.io", URL: c.Upstreams[0].URL})
	}})
	r.Pull("docker.io/a/b", "v1", r.Up.AddImage("a/b", "v1", kib))
	require.NotContains(t, r.Logs.String(), "ERROR")
}

func TestScopeThatAChallengeNamesIsFollowed(t *testing.T) {
	q := quirks{GatewayScopes: true, MetadataScope: true}
	options := rig.Options{Upstream: upConfig{Auth: registrytest.Bearer, TokenLife: time.Minute, Quirks: q}}
	rig.InVirtualTime(t, options, func(t *testing.T, r *rig.Rig) {
		images := map[string]registrytest.Image{}
		for _, repo := range []string{"store/team/one", "store/team/two"} {
			images[repo] = r.Up.AddImage(repo, "v1", kib)
			r.Want(r.Get(rig.ManifestPath(repo, "v1")), images[repo].Digest)
			require.Contains(t, string(r.Get("/v2/"+repo+"/tags/list").Body), `["v1"]`)
		}
		time.Sleep(time.Hour)
		r.Up.ResetCounts()
		for repo, image := range images {
			r.PullBlob(repo, image.Layers[0])
		}
		require.Equal(t, 2, r.Up.Count(match{Path: "/token"}), "each repository's scope is remembered")
		require.Equal(t, 2, r.Up.Count(match{Path: "/blobs/"}))
	})
}

func TestUsualScopeIsTriedWhenTheNamedOneIsNotEnough(t *testing.T) {
	r := start(t, rig.Options{Upstream: upConfig{Auth: registrytest.Bearer}})
	r.Up.Inject(fault{Status: 401, Challenge: `Bearer realm="` + r.Up.URL + `/token",scope="aws"`, Times: 1})
	r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
}

func TestCredentialsAreUsedWhereverContainerdOrSkopeoWouldUseThem(t *testing.T) {
	for name, options := range map[string]upConfig{
		"password by POST only":   {Auth: registrytest.Bearer, Quirks: quirks{TokenByPost: true}},
		"password ignored by GET": {Auth: registrytest.Bearer, Quirks: quirks{PasswordByPost: true}},
		"account in the query":    {Auth: registrytest.Bearer, Quirks: quirks{NeedsAccount: true}},
		"404 with no challenge":   {Auth: registrytest.Bearer, Quirks: quirks{RefusalStatus: 404}},
		"403 with no challenge":   {Auth: registrytest.Bearer, Quirks: quirks{RefusalStatus: 403}},
		"429 to strangers":        {Auth: registrytest.Bearer, Quirks: quirks{RefusalStatus: 429}},
		"Basic, 404 to stranger":  {Auth: registrytest.Basic, Quirks: quirks{RefusalStatus: 404}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, rig.Options{Upstream: options, Configure: withPassword(rig.File(t, "pw"))})
			r.Up.SetAccount("robot", "pw", "app")
			r.Pull("app", "v1", r.Up.AddImage("app", "v1", kib))
			require.NotContains(t, r.Logs.String(), "ERROR")
		})
	}
}

func TestRegistryBehindAGatewayGetsItsOwnLoginAndNoOther(t *testing.T) {
	known, stranger := rig.Upstream(t, logins["bearer"]), rig.Upstream(t, logins["bearer"])
	password := rig.File(t, "pw")
	r := start(t, rig.Options{Configure: func(c *upstream.Config) {
		withPassword(password)(c)
		c.Upstreams = append(c.Upstreams, upstream.Upstream{
			Name:         "real.test",
			URL:          known.URL,
			Username:     "robot",
			PasswordFile: password,
		})
	}})
	for behind, want := range map[*registrytest.Upstream]int{known: http.StatusOK, stranger: http.StatusForbidden} {
		behind.SetAccount("robot", "pw", "real")
		behind.AddImage("real", "v1")
		lift := r.Up.Inject(fault{Status: 307, Location: behind.URL + rig.ManifestPath("real", "v1")})
		for tag := range 2 {
			require.Equal(t, want, r.Get(rig.ManifestPath("app", fmt.Sprint(want, "-", tag))).Status)
			behind.ExpireTokens()
		}
		lift()
	}
}

func TestTokenServiceThatNeedsAScopeDoesNotSpreadOneRepositorysRefusal(t *testing.T) {
	r := start(t, rig.Options{Upstream: logins["bearer"], Configure: withPassword(rig.File(t, "pw"))})
	r.Up.SetAccount("robot", "pw", "app")
	r.Up.SetAccount("someone", "else", "other")
	// Four times: by GET and by POST, with a scope and without.
	r.Up.Inject(fault{Match: match{Path: "/token"}, Status: 400, Times: 4})
	require.Equal(t, http.StatusForbidden, r.Get(rig.ManifestPath("other", "v1")).Status)
	r.Pull("app", "v1", r.Up.AddImage("app", "v1"))
}
