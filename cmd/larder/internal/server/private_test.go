package server

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/challenge"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/preflight"
)

const ownersPassword = "0wners-s3cret"

var withLogin = registrytest.Options{Auth: registrytest.Bearer, Quirks: registrytest.Quirks{RedirectBlobs: true}}

// guarded is a mirror of an upstream whose "secret" is the owner's, and whose "theirs" is a neighbour's.
func guarded(t *testing.T, options registrytest.Options, args ...string) (*stack, registrytest.Image) {
	s := newStack(t, options, append(args, "--client-credentials", "--tag-ttl=0s")...).run(t)
	s.up.SetAccount("owner", ownersPassword, "secret")
	s.up.SetAccount("neighbour", "pw", "theirs")
	return s, s.up.AddImage("secret", "v1", mib)
}

// token asks as containerd does, and is empty if it is refused.
func (s *stack) token(repo, user, password string) string {
	form := url.Values{
		"grant_type": {"password"},
		"username":   {user},
		"password":   {password},
		"scope":      {"repository:" + repo + ":pull"},
	}
	var reply struct {
		Token string `json:"access_token"`
	}
	const formType = "application/x-www-form-urlencoded"
	answer := s.puller.Open(http.MethodPost, "/token", form.Encode(), "Content-Type", formType).Finish()
	_ = json.Unmarshal(answer.Body, &reply)
	return reply.Token
}

func (s *stack) as(repo, user, password string) rig.Client {
	return s.puller.With("Authorization", "Bearer "+s.token(repo, user, password))
}

func (s *stack) owner() rig.Client { return s.as("secret", "owner", ownersPassword) }

func requireNothingLeaks(t *testing.T, s *stack, image registrytest.Image) {
	t.Helper()
	layer := image.Layers[0].Digest
	for _, repo := range []string{"secret", "theirs", "evil.test/secret"} {
		for who, client := range map[string]rig.Client{
			"nobody":                               s.puller,
			"anonymous token":                      s.as(repo, "", ""),
			"wrong password":                       s.as(repo, "owner", "guess"),
			"neighbour":                            s.as(repo, "neighbour", "pw"),
			"neighbour's own token":                s.as("theirs", "neighbour", "pw"),
			"owner's token for another repository": s.as("other", "owner", ownersPassword),
		} {
			client.Get(rig.ManifestPath(repo, "bait")) // Where it exists, it names the same layer.
			paths := []string{
				rig.ManifestPath(repo, "v1"),
				rig.ManifestPath(repo, image.Digest),
				rig.BlobPath(repo, layer),
				rig.BlobPath(repo, image.Digest),
			}
			if repo == "secret" {
				paths = append(paths, "/v2/secret/tags/list", "/v2/secret/referrers/"+string(image.Digest))
			}
			for _, path := range paths {
				replies := []*rig.Reply{client.Get(path), client.Head(path), client.Get(path, "Range", "bytes=10-99")}
				for _, reply := range replies {
					require.GreaterOrEqual(t, reply.Status, 400, "%s got %s", who, path)
				}
			}
		}
	}
}

func TestPrivateImageGoesToNobodyElse(t *testing.T) {
	for name, options := range map[string]registrytest.Options{"bearer": withLogin, "basic": {Auth: registrytest.Basic}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			evil := rig.Upstream(t, registrytest.Options{})
			flags := []string{"--upstream=evil.test=" + evil.URL, "--grant-ttl=0s"}
			s, image := guarded(t, options, flags...)
			layer := image.Layers[0]
			for up, repo := range map[*registrytest.Upstream]string{s.up: "theirs", evil: "secret"} {
				up.PutImage(repo, "bait", "linux/arm64", layer)
				up.Delete(repo, string(layer.Digest))
			}

			release := s.up.Inject(fault{StallAt: 100_000})
			running := s.owner().Open(http.MethodGet, rig.BlobPath("secret", layer.Digest), "").Take(1000)
			requireNothingLeaks(t, s, image)
			release()
			s.puller.Want(running.Finish(), layer.Digest)
			s.owner().Pull("secret", "v1", image)
			require.Equal(t, http.StatusOK, s.owner().Get("/v2/secret/tags/list").Status)
			require.Equal(t, http.StatusOK, s.owner().Get("/v2/secret/referrers/"+string(image.Digest)).Status)
			requireNothingLeaks(t, s, image)

			s.up.Stop()
			requireNothingLeaks(t, s, image)
			s = s.restart(t, append(flags, "--client-credentials")...)
			requireNothingLeaks(t, s, image)
			s.owner().Pull("secret", "v1", image)
			s = s.restart(t, append(flags, "--client-credentials", "--grant-grace=1ns")...)
			require.Equal(t, http.StatusBadGateway, s.owner().Get(rig.ManifestPath("secret", "v1")).Status)
		})
	}
}

func TestPrefetchKeepsToTheClientsOwnAccess(t *testing.T) {
	t.Parallel()
	s, _ := guarded(t, withLogin)
	image := s.up.AddImage("secret", "v1", mib, mib)
	s.puller.Want(s.owner().Get(rig.ManifestPath("secret", "v1")), image.Digest)

	// The neighbour's manifest names the owner's layer, which the neighbour's repository does not have.
	own := s.up.AddBlob("theirs", 1000)
	bait := s.up.PutImage("theirs", "bait", "linux/amd64", own, image.Layers[0])
	s.up.Delete("theirs", string(image.Layers[0].Digest))

	s.owner().PullBlob("secret", image.Layers[1])
	prefetches := func(result string) float64 { return s.asker.Metric("larder_prefetches_total", `result="`+result+`"`) }
	rig.Eventually(t, "the layer and the config are prefetched", func() bool { return prefetches("fetched") == 2 })

	neighbour := s.as("theirs", "neighbour", "pw")
	s.puller.Want(neighbour.Get(rig.ManifestPath("theirs", "bait")), bait.Digest)
	neighbour.PullBlob("theirs", own)
	rig.Eventually(t, "the upstream has been asked about the bait", func() bool { return prefetches("not-found") == 1 })

	requireNothingLeaks(t, s, image)
	s.up.Stop()
	requireNothingLeaks(t, s, image)
	s.owner().Pull("secret", "v1", image)
}

func TestUpstreamThatClaimsAPrivateDigestMustSendItItself(t *testing.T) {
	t.Parallel()
	evil := rig.Upstream(t, registrytest.Options{})
	s, image := guarded(t, withLogin, "--upstream=evil.test="+evil.URL)
	s.owner().Pull("secret", "v1", image)
	impostor := registrytest.GenerateBlob(99, mib)
	impostor.Digest = image.Layers[0].Digest
	evil.PutImage("a", "v1", "linux/amd64", impostor)
	evil.PutImage("b", "v1", "linux/amd64", impostor)
	release := evil.Inject(fault{StallAt: 100_000})
	var replies []*rig.Reply
	for _, repo := range []string{"evil.test/a", "evil.test/b"} { // The second finds an open download of that digest.
		s.puller.Get(rig.ManifestPath(repo, "v1"))
		replies = append(replies, s.puller.Open(http.MethodGet, rig.BlobPath(repo, impostor.Digest), "").Take(100))
	}
	release()
	for _, reply := range replies {
		require.Equal(t, impostor.Bytes()[:100], reply.Body)
		require.ErrorIs(t, reply.Finish().Err, io.ErrUnexpectedEOF)
	}
	s.owner().Pull("secret", "v1", image)
}

func TestChallengeAndPublicImages(t *testing.T) {
	t.Parallel()
	s, _ := guarded(t, withLogin, "--external-url=https://larder.example.test/")
	public := s.up.AddImage("public", "v1", 100)
	s.as("public", "owner", ownersPassword).Pull("public", "v1", public)

	asked := s.puller.Head(rig.ManifestPath("secret", "v1") + "?ns=up.test")
	require.Equal(t, challenge.Challenge{
		Scheme:  "bearer",
		Realm:   "https://larder.example.test/token?ns=up.test",
		Service: "larder",
		Scope:   "repository:secret:pull",
	}, challenge.Parse(asked.Header.Values("Www-Authenticate")))
	expired := s.puller.Head(rig.ManifestPath("secret", "v1"), "Authorization", "Bearer old")
	require.Contains(t, expired.Header.Get("Www-Authenticate"), "invalid_token")
	for password, want := range map[string]int{ownersPassword: http.StatusOK, "guess": http.StatusUnauthorized} {
		basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("owner:"+password))
		require.Equal(t, want, s.puller.Get("/token?ns=up.test&scope=repository:secret:pull", "Authorization", basic).Status)
	}
	require.Equal(t, http.StatusUnauthorized, s.puller.Get("/v2/").Status)
	s.up.Stop()
	s.puller.Pull("public", "v1", public)

	s = s.restart(t)
	require.NoError(t, s.up.Resume())
	refused := s.puller.Head(rig.ManifestPath("secret", "v1"))
	require.Equal(t, http.StatusForbidden, refused.Status)
	require.Empty(t, refused.Header.Get("Www-Authenticate"))
}

func TestRevokedCredentialStopsWorkingAndAnOutageDoesNotBringItBack(t *testing.T) {
	t.Parallel()
	s, image := guarded(t, withLogin, "--grant-ttl=100ms")
	owner, path := s.owner(), rig.BlobPath("secret", image.Layers[0].Digest)
	owner.Pull("secret", "v1", image)
	s.up.SetAccount("owner", "rotated", "secret")
	rig.Eventually(t, "the old token is refused", func() bool { return owner.Head(path).Status == http.StatusForbidden })
	s.up.Stop()
	require.Equal(t, http.StatusBadGateway, owner.Head(path).Status)
	s = s.restart(t, "--client-credentials")
	require.Equal(t, http.StatusBadGateway, s.owner().Head(path).Status)
}

func TestAuthorizedClientsShareADownloadAndNotEachOthersFailures(t *testing.T) {
	t.Parallel()
	s, image := guarded(t, registrytest.Options{Auth: registrytest.Bearer})
	s.up.SetAccount("colleague", "pw", "secret")
	owner, colleague := s.owner(), s.as("secret", "colleague", "pw")
	both := func(blob registrytest.Blob) (first, second *rig.Reply) {
		path := rig.BlobPath("secret", blob.Digest)
		return owner.Open(http.MethodGet, path, "").Take(100), colleague.Open(http.MethodGet, path, "").Take(100)
	}
	release := s.up.Inject(fault{StallAt: 1000})
	first, second := both(image.Layers[0])
	release()
	s.puller.Want(first.Finish(), image.Layers[0].Digest)
	s.puller.Want(second.Finish(), image.Layers[0].Digest)
	require.EqualValues(t, mib, s.up.BytesSent(match{}))

	// The download runs under the owner's login, which is rate-limited halfway.
	blob := s.up.AddBlob("secret", mib)
	release = s.up.Inject(fault{StallAt: 1000, Times: 1})
	s.up.Inject(fault{CutAt: 2000, Times: 1})
	first, second = both(blob)
	s.up.Inject(fault{Status: 429, RetryAfter: "3600", Times: 1})
	release()
	require.Error(t, first.Finish().Err)
	s.puller.Want(second.Finish(), blob.Digest)
	require.Equal(t, http.StatusTooManyRequests, owner.Get(rig.BlobPath("secret", image.Config.Digest)).Status)
	colleague.Pull("secret", "v1", image)
}

func namedCredentials(t *testing.T) string {
	return namedCredentialsWith(t, ownersPassword)
}

func namedCredentialsWith(t *testing.T, password string) string {
	const config = "credentials:\n- {name: team, upstream: up.test, username: owner, password-file: %s}"
	return "--config=" + rig.File(t, fmt.Sprintf(config, rig.File(t, password)))
}

func TestPrivateListIsFetchedOnlyIfNodesCouldPullIt(t *testing.T) {
	t.Parallel()
	config := namedCredentials(t)
	s, image := guarded(t, withLogin, config)
	public := s.up.AddImage("public", "v1", 100)
	const body = `{"images": ["up.test/public:v1", "up.test/secret:v1"], "credentials": ["team"]}`
	s = s.restart(t, config)
	require.Equal(t, preflight.OK, call[preflight.Report](t, s, "POST check", body, http.StatusOK).Images[1].Verdict)
	call[api.Problem](t, s, "PUT warmlists/base?credentials=typo", "up.test/secret:v1", http.StatusBadRequest)
	call[warmers.Status](t, s, "PUT warmlists/base", body, http.StatusCreated)
	status := s.await(t, "base")
	require.Equal(t, "failed, warm ok, failed ok", outline(status))
	require.Contains(t, status.Images[1].Detail, "--client-credentials")
	require.NoFileExists(t, rig.BlobFile(s.settings.DataDir, image.Digest))

	s = s.restart(t, config, "--client-credentials")
	require.Equal(t, "ready, warm ok, warm ok", outline(s.await(t, "base")))
	call[api.Problem](t, s, "GET warmlists/base/export", "", http.StatusConflict)
	s.up.Stop()
	s = s.restart(t, config, "--client-credentials")
	require.Equal(t, "ready, warm unreachable, warm unreachable", outline(s.await(t, "base")))
	s.owner().Pull("secret", "v1", image)
	s.puller.Pull("public", "v1", public)
	requireNothingLeaks(t, s, image)
}

func TestSecretsAndSignedURLsAreNowhereToBeFound(t *testing.T) {
	traces := new(rig.Buffer)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(traces, r.Body)
	}))
	defer receiver.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.URL)
	t.Setenv("OTEL_TRACES_EXPORTER", "")
	s, image := guarded(t, withLogin, "--log-level=debug", namedCredentials(t))
	token := s.token("secret", "owner", ownersPassword)
	owner := s.puller.With("Authorization", "Bearer "+token)
	owner.Pull("secret", "v1", image)
	s.token("secret", "owner", ownersPassword+"-mistyped")
	s.up.AddImage("secret", "v2", 100)
	s.up.Inject(fault{Match: match{Path: "/cdn/"}, Status: 403})
	call[warmers.Status](t, s, "PUT warmlists/base?credentials=team",
		"up.test/secret:v1\nup.test/secret:v2", http.StatusCreated)
	s.await(t, "base")
	unsealed, _ := base64.RawURLEncoding.DecodeString(token)
	places := map[string]string{
		"token": string(unsealed),
		"error": string(owner.Get(rig.BlobPath("secret", s.up.AddBlob("secret", 10).Digest)).Body),
	}
	for _, path := range []string{"/metrics", api.Prefix + "warmlists", api.Prefix + "status", api.Prefix + "cache/images"} {
		places[path] = string(s.asker.Get(path).Body)
	}
	s.stop()
	places["logs"], places["traces"] = s.logs.String(), traces.String()
	require.Contains(t, places["traces"], "/token")
	require.NoError(t, filepath.WalkDir(s.settings.DataDir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		places[path] = string(content)
		return err
	}))
	basicLogin := base64.StdEncoding.EncodeToString([]byte("owner:" + ownersPassword))
	for place, content := range places {
		for _, secret := range []string{ownersPassword, basicLogin, token, registrytest.Signature} {
			require.False(t, strings.Contains(content, secret), "%s has %.20s", place, secret)
		}
	}
}

func TestProviderPluginSuppliesTheMirrorsOwnLogin(t *testing.T) {
	t.Parallel()
	password := rig.File(t, "first")
	const answer = `{"cacheKeyType":"Image","cacheDuration":"0s",` +
		`"auth":{"*.test":{"username":"AWS","password":"%s"},"*":{}}}`
	plugin := rig.File(t, fmt.Sprintf(`grep -q '"image":"up.test/app"' && printf '%s' "$(cat %s)"`, answer, password))
	config := rig.File(t, "upstreams: [{name: up.test, credential-provider: [sh, "+plugin+"]}]")
	s := newStack(t, withLogin, "--config="+config).run(t)
	for _, current := range []string{"first", "second"} {
		require.NoError(t, os.WriteFile(password, []byte(current), 0o600))
		s.up.SetAccount("AWS", current, "app")
		s.up.ExpireTokens()
		s.puller.Pull("app", current, s.up.AddImage("app", current, 100))
	}
	require.Equal(t, 2, s.up.Count(match{Path: "/token"}), "the expired password was never tried")
	require.Equal(t, http.StatusNotFound, s.puller.Get(rig.ManifestPath("other", oci.DigestOf(nil))).Status)
	require.Contains(t, s.logs.String(), "credential-provider sh: exit status 1")
}

func TestListWithAWrongPasswordIsNotReadyThoughTheImageIsCached(t *testing.T) {
	t.Parallel()
	s, image := guarded(t, withLogin, namedCredentialsWith(t, "guess"))
	s.owner().Pull("secret", "v1", image)
	call[warmers.Status](t, s, "PUT warmlists/base?credentials=team", "up.test/secret:v1", http.StatusCreated)
	require.Equal(t, "failed, failed denied", outline(s.await(t, "base")))
}

func TestOpenImageOutlastsAnOutageForClientsThatHaveSecrets(t *testing.T) {
	t.Parallel()
	s, _ := guarded(t, withLogin)
	public, closed := s.up.AddImage("public", "v1", 100), s.up.AddImage("closed", "v1", 100)
	s.puller.Pull("public", "v1", public)
	s.puller.Pull("closed", "v1", closed)
	typo := s.as("public", "owner", ownersPassword).Head(rig.ManifestPath("public", "typo"))
	require.Equal(t, http.StatusNotFound, typo.Status)
	s.up.SetAccount("owner", ownersPassword, "closed")
	s.up.ExpireTokens()
	s.as("closed", "owner", ownersPassword).Pull("closed", "v2", s.up.AddImage("closed", "v2", 100))
	s.up.Stop()
	s = s.restart(t, "--client-credentials")
	s.puller.Pull("public", "v1", public)
	s.as("closed", "stranger", "pw").Pull("closed", "v1", closed)
}

func TestPrivateBlobWithoutAnUpstreamNeedsTheUsualLogin(t *testing.T) {
	elsewhere := rig.Upstream(t, registrytest.Options{})
	s, image := guarded(t, withLogin, "--upstream=elsewhere.test="+elsewhere.URL, "--default-upstream=elsewhere.test")
	layer := image.Layers[0]
	bare := rig.BlobPath("secret", layer.Digest)
	owner := s.as(rig.Host+"/secret", "owner", ownersPassword)
	owner.Pull(rig.Host+"/secret", "v1", image)

	asked := s.puller.Get(bare)
	require.Equal(t, http.StatusUnauthorized, asked.Status)
	require.Contains(t, asked.Header.Get("Www-Authenticate"), "?ns="+rig.Host)
	owner.Want(owner.Get(bare), layer.Digest)
	for who, client := range map[string]rig.Client{
		"anonymous": s.as(rig.Host+"/secret", "", ""),
		"neighbour": s.as(rig.Host+"/theirs", "neighbour", "pw"),
	} {
		require.NotEqual(t, http.StatusOK, client.Get(bare).Status, who)
	}

	// Docker has a token for the default upstream, and would answer a challenge with that one's credentials.
	docker := s.as("secret", "", "").Get(bare)
	require.Equal(t, http.StatusNotFound, docker.Status)
	require.Empty(t, docker.Header.Get("Www-Authenticate"))
}
