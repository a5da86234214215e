package server

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

type foundImage struct {
	warmers.CachedImage
	Platforms []struct {
		Name     string
		Complete bool
	}
	Pins []struct {
		Reason string
		List   warmers.Key
	}
	LastPull *struct{ Address string }
	Upstream *struct{ Verdict string }
	History  *moves.Tag
}

type foundRepository struct {
	Name     string
	Matching int
	Images   []foundImage
}

func (s *stack) search(t *testing.T, query string) (references []string) {
	found := call[struct{ Repositories []foundRepository }](t, s, "GET cache/search?"+query, "", http.StatusOK)
	for _, repository := range found.Repositories {
		for _, image := range repository.Images {
			references = append(references, strings.TrimPrefix(image.Reference, "up.test/"))
		}
	}
	return references
}

func (s *stack) repository(t *testing.T, query string) foundRepository {
	return call[foundRepository](t, s, "GET cache/repository?name=up.test/"+query, "", http.StatusOK)
}

func TestSearchFindsImagesByAnyPartOfTheirReference(t *testing.T) {
	s := warming(t)
	child := s.up.AddImage("shop/web", "", 100)
	s.up.AddIndex("shop/web", "V1", child)
	s.puller.Pull("shop/web", "V1", child)
	untagged := s.up.AddImage("shop/web", "", 100)
	s.puller.Pull("shop/web", string(untagged.Digest), untagged)
	backend := s.up.AddImage("shop/api", "v2", 100)
	s.puller.Pull("shop/api", "v2", backend)

	byDigest := "shop/web@" + string(untagged.Digest)
	for text, want := range map[string][]string{
		"":                                 {"shop/api:v2", "shop/web:V1", byDigest},
		"WEB":                              {"shop/web:V1", byDigest},
		"docker://up.test/shop/web:v1":     {"shop/web:V1"},
		string(backend.Digest)[:15] + "… ": {"shop/api:v2"},
		"up.test/shop/web:old@" + string(untagged.Digest): {byDigest},
		string(child.Digest):                              {"shop/web@" + string(child.Digest)},
		"web:v2":                                          nil,
		"sha":                                             nil,
	} {
		require.Equal(t, want, s.search(t, "q="+url.QueryEscape(text)), text)
	}
	require.Equal(t, []string{"shop/web:V1", byDigest}, s.search(t, "offset=1&limit=1"))
	require.Empty(t, s.search(t, "offset=9"))

	page := s.repository(t, "shop/web&offset=1&limit=1")
	require.Equal(t, 2, page.Matching)
	require.Equal(t, "up.test/"+byDigest, page.Images[0].Reference)
	require.Empty(t, s.repository(t, "nothing").Images)
}

func TestImageShowsItsPlatformsPinsPullAndVerdict(t *testing.T) {
	s := warming(t)
	amd := s.up.AddPlatformImage("app", "", "linux/amd64", 100)
	s.up.AddIndex("app", "v1", amd, s.up.AddPlatformImage("app", "", "linux/arm64", 100))
	old := s.up.AddImage("app", "v0", 100)
	for _, images := range []string{"up.test/app:v0\nup.test/app:v1", "up.test/app:v1"} {
		s.asker.Open(http.MethodPut, api.Prefix+"warmlists/base", images).Finish()
		s.await(t, "base")
	}
	s.up.Delete("app", "v1")
	call[warmers.Status](t, s, "POST warmlists/base/refresh", "", http.StatusAccepted)
	s.await(t, "base")

	images := s.repository(t, "app").Images
	dropped, listed := images[0], images[1]
	require.Equal(t, "[{linux/amd64 true} {linux/arm64 false}]", fmt.Sprint(listed.Platforms))
	require.Equal(t, "[{list {api  base}}]", fmt.Sprint(listed.Pins))
	require.Equal(t, "manifest-unknown", listed.Upstream.Verdict)
	require.True(t, listed.Whole && listed.Pinned)
	require.Nil(t, listed.LastPull, "warming is not a pull")
	require.Equal(t, "[{linux/amd64 true}]", fmt.Sprint(dropped.Platforms))
	require.Equal(t, "grace-period", dropped.Pins[0].Reason)
	require.Nil(t, dropped.Upstream)
	again := s.repository(t, "app").Images[1]
	require.Equal(t, listed.LastUse, again.LastUse, "looking must not keep an image from eviction")

	s.puller.Pull("app", "v0", old)
	rig.Eventually(t, "the pull shows", func() bool { return s.repository(t, "app").Images[0].LastPull != nil })
	require.Equal(t, old.Digest, s.repository(t, "app").Images[0].History.Serving)
}

func TestBadSearchesNameTheirCause(t *testing.T) {
	s := warming(t)
	for request, cause := range map[string]string{
		"cache/search?limit=201":                      "from 1 to 200",
		"cache/search?offset=-1":                      "offset",
		"cache/search?q=" + strings.Repeat("a", 1001): "1000 characters",
		"cache/repository?name=up.test/app:v1":        "no tag",
	} {
		require.Contains(t, call[api.Problem](t, s, "GET "+request, "", http.StatusBadRequest).Detail, cause)
	}
}
