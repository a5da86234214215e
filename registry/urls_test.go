package registry_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/registry/upstream"
)

// twoURLs is an upstream at a company's mirror, which is the rig's own, and then at the registry itself.
type twoURLs struct {
	*rig.Rig
	first, second *registrytest.Upstream
}

func withTwoURLs(t *testing.T, first, second upConfig, test func(*testing.T, twoURLs)) {
	rig.InVirtualTime(t, rig.Options{Upstream: first}, func(t *testing.T, r *rig.Rig) {
		s := twoURLs{Rig: r, first: r.Up, second: r.MoreUpstream(second)}
		s.configure(func(*upstream.Config) {})
		test(t, s)
	})
}

func (s twoURLs) configure(more func(*upstream.Config)) {
	s.Reconfigure(func(c *upstream.Config) {
		c.Upstreams[0].URL = ""
		c.Upstreams[0].URLs = []upstream.EndpointConfig{{URL: s.first.URL}, {URL: s.second.URL}}
		more(c)
	})
}

func (s twoURLs) addToBoth(repo string, layerSizes ...int64) registrytest.Image {
	image := s.second.AddImage(repo, "v1", layerSizes...)
	s.first.PutImage(repo, "v1", "linux/amd64", image.Layers...)
	return image
}

func TestSecondURLIsLeftAloneWhileTheFirstServes(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{}, func(t *testing.T, s twoURLs) {
		s.first.Inject(fault{CutAt: mib + 1, Times: 1})
		image := s.addToBoth("app", 6*mib)
		s.Pull("app", "v1", image)
		s.Pull("app", "v1", image)
		require.Zero(t, s.second.Count(match{}))
		statuses := s.Upstreams.Statuses()
		require.Equal(t, []string{"ok", "unused"}, []string{statuses[0].Health, statuses[1].Health})
	})
}

func TestSecondURLIsUsedWhenTheFirstCannotServe(t *testing.T) {
	failures := map[string]func(*registrytest.Upstream){
		"lacks it": func(u *registrytest.Upstream) { u.Inject(fault{Match: match{Path: "/app/"}, Status: 404}) },
		"hides it": func(u *registrytest.Upstream) { u.SetAccount("owner", "pw", "app") },
		"a web page": func(u *registrytest.Upstream) {
			u.Inject(fault{Status: 200, Body: signInPage, ContentType: "text/html"})
		},
		"hangs on it": func(u *registrytest.Upstream) { u.Inject(fault{Match: match{Path: "/app/"}, Hang: true}) },
	}
	for name, outage := range outages {
		failures[name] = outage.begin
	}
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			withTwoURLs(t, upConfig{Auth: registrytest.Bearer}, upConfig{}, func(t *testing.T, s twoURLs) {
				image := s.addToBoth("app", 6*mib)
				fail(s.first)
				s.Pull("app", "v1", image)
				require.Contains(t, string(s.Get("/v2/app/tags/list").Body), `["v1"]`)
				s.Pull("app", "v1", image)
				manifestGets := s.second.Count(match{Method: http.MethodGet, Path: "/manifests/"})
				require.Equal(t, 1, manifestGets, "revalidating spends no quota")
				require.Less(t, s.first.Count(gets(image.Layers[0])), 7,
					"the download went back to the first for each range")
			})
		})
	}
}

func TestDownloadResumesOnTheSecondURL(t *testing.T) {
	for name, fail := range map[string]func(*registrytest.Upstream){
		"killed":            (*registrytest.Upstream).Stop,
		"rate-limited":      func(u *registrytest.Upstream) { u.Inject(fault{Status: 429, RetryAfter: "3600"}) },
		"hung":              func(u *registrytest.Upstream) { u.Inject(fault{Hang: true}) },
		"stalled":           func(u *registrytest.Upstream) { u.Inject(fault{StallAt: 20*mib + 1}) },
		"always cut":        func(u *registrytest.Upstream) { u.Inject(fault{CutAt: 20*mib + 1}) },
		"drops connections": func(u *registrytest.Upstream) { u.Inject(fault{Drop: true}) },
		"trickling":         func(u *registrytest.Upstream) { u.Inject(fault{Trickle: time.Second}) },
	} {
		t.Run(name, func(t *testing.T) {
			link := upConfig{Bandwidth: 8 * mib}
			withTwoURLs(t, link, link, func(t *testing.T, s twoURLs) {
				image := s.addToBoth("app", 32*mib)
				layer := image.Layers[0]
				s.Want(s.Get(v1), image.Digest)
				started := time.Now()
				reply := open(s.Rig, layer).Take(8 * mib)
				fail(s.first)
				s.Want(reply.Finish(), layer.Digest)
				require.Less(t, time.Since(started), 20*time.Second)
				require.Less(t, s.first.BytesSent(match{})+s.second.BytesSent(match{}), layer.Size*11/10)
			})
		})
	}
}

func TestURLThatSentWrongBytesIsTriedLast(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{}, func(t *testing.T, s twoURLs) {
		layer := s.addToBoth("app", mib).Layers[0]
		s.first.Inject(fault{CorruptAt: kib})
		reply := open(s.Rig, layer).Finish()
		require.True(t, reply.Status != http.StatusOK || reply.Err != nil)
		s.PullBlob("app", layer)
		require.Regexp(t, "wrong digest.*url="+s.first.URL, s.Logs.String())
	})
}

func TestFailingURLIsLoggedOnceAMinute(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{}, func(t *testing.T, s twoURLs) {
		s.first.Inject(fault{Status: 500})
		s.Pull("app", "v1", s.addToBoth("app", kib))
		require.Equal(t, 1, strings.Count(s.Logs.String(), "WARN"))
		require.Regexp(t, "is failing.*url="+s.first.URL, s.Logs.String())
	})
}

func TestImageIsAbsentOnlyIfEveryURLSaysSo(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{Seed: 1}, func(t *testing.T, s twoURLs) {
		require.Equal(t, http.StatusNotFound, s.Get(v1).Status)
		for only, repo := range map[*registrytest.Upstream]string{s.first: "first", s.second: "second"} {
			image := only.AddImage(repo, "v1", kib)
			s.Pull(repo, "v1", image)
			only.Stop()
			s.Pull(repo, "v1", image)
			require.Equal(t, http.StatusBadGateway, s.Get(rig.ManifestPath(repo, "cold")).Status)
			require.NoError(t, only.Resume())
		}
	})
}

func TestLaterURLIsNoWayAroundAPolicy(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{}, func(t *testing.T, s twoURLs) {
		image := s.addToBoth("app")
		for _, status := range []int{403, 412} {
			s.Pull("app", "v1", image)
			lift := s.first.Inject(fault{Match: match{Path: "/app/"}, Status: status})
			for _, state := range []string{"cached", "forgotten"} {
				require.Equal(t, http.StatusForbidden, s.Get(v1).Status, state)
			}
			lift()
		}
		require.Zero(t, s.second.Count(match{}))
	})
}

func TestShortLimitOfTheOnlyURLThatHasTheImageIsWaitedOut(t *testing.T) {
	withTwoURLs(t, upConfig{Quirks: quirks{RequestInterval: time.Second}}, upConfig{}, func(_ *testing.T, s twoURLs) {
		s.Pull("app", "v1", s.first.AddImage("app", "v1", kib))
	})
}

func TestReferrersComeFromTheURLThatHasSome(t *testing.T) {
	withTwoURLs(t, upConfig{}, upConfig{}, func(t *testing.T, s twoURLs) {
		image := s.addToBoth("app")
		signature := s.second.AddArtifact("app", "", "application/signature", &image.Manifest)
		require.Contains(t, string(s.Get("/v2/app/referrers/"+string(image.Digest)).Body), signature.Digest)
	})
}

func TestEachURLSeesOnlyItsOwnLogin(t *testing.T) {
	basic := upConfig{Auth: registrytest.Basic}
	withTwoURLs(t, basic, basic, func(t *testing.T, s twoURLs) {
		s.configure(func(c *upstream.Config) {
			c.DockerConfig = rig.File(t, `{"auths": {"up.test": {"username": "hub", "password": "pw"}}}`)
		})
		s.first.SetAccount("harbor", "pw", "app", "internal")
		s.second.SetAccount("hub", "pw", "app")
		s.second.SetAccount("client", "pw", "app")
		s.Pull("app", "v1", s.second.AddImage("app", "v1"))
		origin, err := s.Upstreams.Origin(rig.Host)
		require.NoError(t, err)
		asClient := origin.As(upstream.Credential{Username: "client", Password: "pw"})
		_, err = asClient.Manifest(t.Context(), oci.Reference{Repo: rig.Repo("app"), Tag: "v1"})
		require.NoError(t, err)
		require.Empty(t, usersSeenBy(s.first))

		s.configure(func(c *upstream.Config) {
			c.Upstreams[0].URLs[0].Username = "harbor"
			c.Upstreams[0].URLs[0].PasswordFile = rig.File(t, "pw")
		})
		s.Pull("internal", "v1", s.first.AddImage("internal", "v1"))
		s.Get(v1)
		require.Equal(t, map[string]bool{"harbor": true}, usersSeenBy(s.first))
		require.Equal(t, map[string]bool{"hub": true, "client": true}, usersSeenBy(s.second))
	})
}

func usersSeenBy(u *registrytest.Upstream) map[string]bool {
	users := map[string]bool{}
	for _, request := range u.Requests(match{}) {
		if user, _, given := (&http.Request{Header: request.Header}).BasicAuth(); given {
			users[user] = true
		}
	}
	return users
}
