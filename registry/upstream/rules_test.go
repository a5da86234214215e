package upstream_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

func TestUpstreamWithNoRulesTakesThoseOfAWildcard(t *testing.T) {
	set, err := upstream.NewSet(upstream.Config{Upstreams: []upstream.Upstream{
		{Name: "*", Allow: []string{"team/*"}},
		{Name: "bare.test"},
		{Name: "own.test", Deny: []string{"banned"}},
	}})
	require.NoError(t, err)
	defer set.Close()

	for name, refused := range map[string]bool{
		"other.test/app":      true,
		"other.test/team/app": false,
		"bare.test/app":       true,
		"ghcr.io/app":         true,
		"own.test/app":        false,
		"own.test/banned":     true,
		"own.test:443/app":    false,
		"own.test:443/banned": true,
	} {
		ref, err := oci.ParseReference(name)
		require.NoError(t, err)
		_, err = set.OriginOf(ref.Repo) // It contacts nobody.
		require.Equal(t, refused, errors.Is(err, upstream.ErrRule), name)
	}
}
