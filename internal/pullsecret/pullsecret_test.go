package pullsecret

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEntriesAreReadAsByTheKubelet(t *testing.T) {
	for entry, want := range map[string]Login{
		`{"username": "a", "password": "b"}`:                     {"a", "b"},
		`{"auth": "dXNlcjpwdw=="}`:                               {"user", "pw"},
		`{"auth": "dXNlcjpwdw"}`:                                 {"user", "pw"},
		`{"auth": "dXNlcjpwdw==\n"}`:                             {"user", "pw"},
		`{"auth": "dTpwOnc=", "username": "a", "password": "b"}`: {"u", "p:w"},
		`{"identitytoken": "t"}`:                                 {},
	} {
		config, err := Parse(fmt.Appendf(nil, `{"auths": {"a.test": %s}}`, entry))
		require.NoError(t, err, entry)
		require.Equal(t, Config{"a.test": want}, config, entry)
	}
}

func TestOneBadEntrySpoilsTheSecret(t *testing.T) {
	for _, entry := range []string{`{"auth": "hunter2!"}`, `{"auth": "aHVudGVyMg=="}`, `{"password": 2}`, `hunter2`} {
		entries := fmt.Sprintf(`{"a.test": {"username": "a", "password": "b"}, "b.test": %s}`, entry)
		_, err := Parse([]byte(`{"auths": ` + entries + `}`))
		require.ErrorIs(t, err, ErrMalformed, entry)
		require.NotContains(t, err.Error(), "hunter")

		_, err = ParseLegacy([]byte(entries))
		require.ErrorIs(t, err, ErrMalformed, entry)
	}
}

func TestKeysAreMatchedAsByTheKubelet(t *testing.T) {
	for _, test := range []struct{ keys, image, want string }{
		{"a.test", "a.test/app", "a.test"},
		{"A.test", "a.test/app", ""},
		{"a.test", "a.test:5000/app", ""},
		{"a.test:443", "a.test/app", ""},
		{"*.test", "a.test:5000/app", ""},
		{"*.test:5000", "a.test:5000/app", "*.test:5000"},
		{"*.test", "b.a.test/app", ""},
		{"[::1]:5000", "[::1]:5000/app", "[::1]:5000"},
		{"http://a.test/v2/", "a.test/app", "http://a.test/v2/"},
		{"https://a.test/v2", "a.test/app", ""},
		{"a.test/v1/team", "a.test/team/app", "a.test/v1/team"},
		{"a.test/te", "a.test/team/app", "a.test/te"},
		{"a.test/app/", "a.test/app", ""},
		{"*.test/team a.test a.test/team", "a.test/team/app", "a.test/team a.test *.test/team"},
		{"https://index.docker.io/v1/", "docker.io/library/nginx", "https://index.docker.io/v1/"},
		{"index.docker.io docker.io", "docker.io/library/nginx", "docker.io"},
		{"index.docker.io/library", "docker.io/library/nginx", ""},
		{"registry-1.docker.io", "docker.io/library/nginx", ""},
		{"a.test:port", "a.test/app", ""},
	} {
		keyring := Keyring{}
		for key := range strings.FieldsSeq(test.keys) {
			keyring.Add(Config{key: {Username: key}})
		}
		host, repo, _ := strings.Cut(test.image, "/")
		var got []string
		for _, login := range keyring.For(host, repo) {
			got = append(got, login.Username)
		}
		require.Equal(t, test.want, strings.Join(got, " "), "%s for %s", test.keys, test.image)
	}
}
