package upstream

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
)

func TestPullSecretsAreMatchedAsByTheKubelet(t *testing.T) {
	keyring := PullSecrets([][]byte{[]byte("not JSON"), []byte(`{"auths": {
		"https://index.docker.io/v1/": {"auth": "aHViOnB3"}, "quay.io": {"username": "all", "password": "pw"},
		"quay.io/team": {"username": "team", "password": "pw"}, "*.a.test": {"username": "wild", "password": "pw"}}}`)})
	for image, want := range map[string]string{
		"nginx":             "hub",
		"quay.io/team/app":  "team all",
		"quay.io/other/app": "all",
		"b.a.test/x":        "wild",
		"c.b.a.test/x":      "",
		"quay.io.test/x":    "",
	} {
		ref, err := oci.ParseReference(image)
		require.NoError(t, err)
		var users []string
		for _, c := range keyring(ref.Repo) {
			users = append(users, c.Username)
		}
		require.Equal(t, want, strings.Join(users, " "), image)
	}
}
