package access

import (
	"encoding/base64"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
)

func TestTokenExpiresAndIsGoodOnlyWhereItWasMade(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		here, elsewhere := NewTokens(nil), NewTokens(nil)
		token := here.Issue(oci.Repo{Host: "up.test", Name: "app"}, upstream.Credential{Password: "pw"})
		claim, ok := here.Open(token)
		require.True(t, ok)
		require.Equal(t, "pw", claim.Credential.Password)
		_, foreign := elsewhere.Open(token)
		time.Sleep(TokenLife + time.Second)
		_, late := here.Open(token)
		require.False(t, foreign || late)
	})
}

func FuzzToken(f *testing.F) {
	tokens := NewTokens(nil)
	f.Add("", uint(0))
	f.Add("AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA", uint(300))
	f.Fuzz(func(t *testing.T, junk string, bit uint) {
		sealed, err := base64.RawURLEncoding.DecodeString(tokens.Issue(oci.Repo{Name: junk}, upstream.Credential{}))
		require.NoError(t, err)
		sealed[bit/8%uint(len(sealed))] ^= 1 << (bit % 8)
		for _, forged := range []string{junk, base64.RawURLEncoding.EncodeToString(sealed)} {
			_, ok := tokens.Open(forged)
			require.False(t, ok)
		}
	})
}
