package credentials

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/internal/flight"
)

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func requireUsers(t *testing.T, source Source, userByRepo map[string]string) {
	t.Helper()
	answer, err := source.Load(t.Context(), "any")
	require.NoError(t, err)
	for repo, user := range userByRepo {
		require.Equal(t, user, answer.For(repo).Username, repo)
	}
}

func TestLongestKeyOfADockerConfigWins(t *testing.T) {
	path := file(t, `{"auths": {
		"a.test": {"username": "all"}, "https://a.test/v1/": {"username": "old"},
		"a.test/red": {"username": "red"}, "a.test/red/app/": {"username": "app"},
		"b.test/blue": {"username": "blue"}, "https://c.test/some/path": {"username": "url"},
		"index.docker.io/team": {"username": "team"}, "https://index.docker.io/v1/": {"username": "hub"}}}`)
	in := func(names ...Name) Source { return DockerConfig{Path: path, Names: names} }
	requireUsers(t, in(Name{Host: "a.test"}), map[string]string{
		"red/app": "app", "red/app/db": "app", "red/apple": "red", "red": "red", "redder/app": "all",
	})
	requireUsers(t, in(Name{Host: "b.test"}), map[string]string{"blue/app": "blue", "red/app": ""})
	requireUsers(t, in(Name{Host: "b.test", Prefix: "blue/"}), map[string]string{"red/app": "blue"})
	requireUsers(t, in(Name{Host: "c.test"}), map[string]string{"app": "url"})
	requireUsers(t, in(Name{Host: "registry-1.docker.io"}, Name{Host: "docker.io"}),
		map[string]string{"team/app": "team", "library/nginx": "hub"})
}

func TestDockerConfigWithNothingInItIsAnonymous(t *testing.T) {
	contents := []string{"", "null", "{}", `{"auths": null}`, `{"auths": {"docker.io": null}, "credHelpers": null}`}
	for _, content := range contents {
		config := DockerConfig{Path: file(t, content), Names: []Name{{Host: "docker.io"}}}
		requireUsers(t, config, map[string]string{"a/b": ""})
	}
}

func TestUndecodableAuthIsNamedButNotQuoted(t *testing.T) {
	for _, auth := range []string{"robot:hunter2", "aHVudGVyMg=="} { // The second has no user.
		path := file(t, `{"auths": {"a.test": {"auth": "aHViOnB3"}, "b.test": {"auth": "`+auth+`"}}}`)
		_, err := ReadDockerConfig(path)
		want := "reading the Docker config " + path + `: the "auth" of "b.test" must be USER:PASSWORD in base64`
		require.EqualError(t, err, want)
	}
}

func TestLongestKeyOfAPluginsAnswerWinsForEachRepository(t *testing.T) {
	answer := file(t, `{"cacheKeyType": "Registry", "auth": {"a.test": {"username": "all"}, "*.test": {"username": "any"},
		"*.test/red": {"username": "red"}, "a.test/red/app": {"username": "app"}, "a.test/blue/": {"username": "blue"}}}`)
	requireUsers(t, Plugin{Command: []string{"cat", answer}, Host: "a.test"}, map[string]string{
		"red/app": "app", "red/db": "red", "blue/db": "blue", "bluer/db": "all",
	})
}

type sourceFunc func(repo string) (Answer, error)

func (f sourceFunc) Load(_ context.Context, repo string) (Answer, error) { return f(repo) }

func TestCacheKeepsAnswersAndFailuresForTheirTime(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		var loads int
		var reported error
		source := sourceFunc(func(string) (Answer, error) {
			loads++
			if loads == 1 {
				panic("a bug in a library")
			}
			return Answer{For: func(repo string) Credential { return Credential{Username: repo} }, Life: time.Hour}, nil
		})
		report := func(_ context.Context, err error) { reported = errors.Join(reported, err) }
		cache := NewCache(source, "", flight.NewOwner(), report)
		for range 2 {
			_, err := cache.Get(t.Context(), "a")
			require.ErrorIs(t, err, background.ErrPanic)
		}
		require.ErrorIs(t, reported, background.ErrPanic)
		time.Sleep(failureLife)
		for _, repo := range []string{"a", "b"} {
			got, err := cache.Get(t.Context(), repo)
			require.NoError(t, err)
			require.Equal(t, repo, got.Username)
		}
		require.Equal(t, 2, loads)
	})
}
