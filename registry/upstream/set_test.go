package upstream

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoProxyExemptsAnUpstream(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.test:3128")
	t.Setenv("NO_PROXY", ".corp.test")
	set, err := NewSet(Config{NoBuiltIn: true})
	require.NoError(t, err)
	for host, want := range map[string]bool{"harbor.corp.test": false, "far.test": true} {
		proxy, err := set.proxy(&url.URL{Scheme: "https", Host: host})
		require.NoError(t, err)
		require.Equal(t, want, proxy != nil, host)
	}
}
