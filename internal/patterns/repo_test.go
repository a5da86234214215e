package patterns

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

func repoOf(t *testing.T, name string) oci.Repo {
	ref, err := oci.ParseReference(name)
	require.NoError(t, err)
	return ref.Repo
}

func TestNamesMatchAsImagesAreWritten(t *testing.T) {
	for _, test := range []struct {
		host, pattern, repo string
		matches             bool
	}{
		{"docker.io", "nginx", "nginx", true},
		{"index.docker.io", "library/*", "nginx", true},
		{"docker.io", "nginx", "bitnami/nginx", false},
		{"docker.io", "*", "bitnami/nginx", true},
		{"docker.io", "cent*", "centos", true},
		{"docker.io", "cent*", "bitnami/centos", false},
		{"docker.io", "library/*", "index.docker.io:443/nginx", true},
		{"quay.io", "cent*", "quay.io/library/centos", false},
		{"quay.io", "app", "quay.io:443/app", true},
		{"quay.io:443", "app", "quay.io/app", true},
		{"quay.io", "app", "quay.io:5000/app", false},
		{"quay.io", "team/*", "quay.io/team/a/b", true},
		{"quay.io", "team/*", "quay.io/team", false},
		{"quay.io", "team/*", "quay.io/teams/a", false},
		{"quay.io", "app", "quay.io/app", true},
		{"*.pkg.dev", "*/app", "eu.pkg.dev/team/app", true},
	} {
		pattern, err := ParseName(test.host, test.pattern)
		require.NoError(t, err)
		require.Equal(t, test.matches, pattern.Matches(repoOf(t, test.repo)), "%+v", test)
	}
}

func TestNameThatCouldNeverMatchIsRefused(t *testing.T) {
	for _, name := range []string{"", "Team/*", "app:v1", "team/", "app?", "[ab]", "^team", "a b", "quay.io/team/*"} {
		_, err := ParseName("quay.io", name)
		require.Error(t, err, name)
	}
}

func TestWildcardStaysWithinTheHostOrTheName(t *testing.T) {
	for pattern, repos := range map[string]map[string]bool{
		"*":                 {"nginx": true, "quay.io/a/b": true},
		"docker.io/nginx":   {"nginx": true, "quay.io/nginx": false},
		"*.example.com/app": {"a.example.com/app": true, "other.io/a.example.com/app": false},
		"*/team/*":          {"quay.io/team/a": true, "quay.io/x/team/a": false},
		"localhost:5000/*":  {"localhost:5000/a": true, "localhost/a": false},
	} {
		parsed, err := ParseRepo(pattern)
		require.NoError(t, err)
		for repo, matches := range repos {
			require.Equal(t, matches, parsed.Matches(repoOf(t, repo)), "%s and %s", pattern, repo)
		}
	}
	for _, pattern := range []string{"", "nginx", "library/*", "quay.io", "quay.io*", "https://quay.io/*", "quay.io/a:v1"} {
		_, err := ParseRepo(pattern)
		require.Error(t, err, pattern)
	}
}
