package challenge

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChallenges(t *testing.T) {
	for header, want := range map[string]Challenge{
		`Bearer realm="https://a/t",service="s",scope="repository:r:pull,push"`: {
			"bearer", "https://a/t", "s", "repository:r:pull,push",
		},
		`bearer Realm = "https://a/proxy_auth?x=1,2"`: {
			Scheme: "bearer", Realm: "https://a/proxy_auth?x=1,2",
		},
		`Bearer realm=https://a/t, service=s`: {
			Scheme: "bearer", Realm: "https://a/t", Service: "s",
		},
		`Basic realm="no", Bearer realm="a\"b", Basic realm="no"`: {Scheme: "bearer", Realm: `a"b`},
		`BASIC realm="Bearer, of bad news"`:                       {Scheme: "basic"},
		`Negotiate`:                                               {},
	} {
		require.Equal(t, want, Parse([]string{header}), header)
	}
}

func FuzzChallenge(f *testing.F) {
	f.Add("https://a/t?x=1,2", `junk="`)
	f.Add(`a"b\`, "Basic")
	f.Fuzz(func(t *testing.T, realm, rest string) {
		require.Contains(t, []string{"", "basic", "bearer"}, Parse([]string{rest}).Scheme)
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(realm)
		require.Equal(t, realm, Parse([]string{`Bearer realm="` + quoted + `"`}).Realm)
	})
}
