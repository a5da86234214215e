package credentials

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/internal/flight"
)

// hourlyTokens takes 5 s to issue a token that lasts an hour.
type hourlyTokens struct {
	issued atomic.Int64
	down   atomic.Bool
}

func (h *hourlyTokens) Load(context.Context, string) (Answer, error) {
	time.Sleep(5 * time.Second)
	if h.down.Load() {
		return Answer{}, errors.New("the service is down")
	}
	token := Credential{Password: fmt.Sprint(h.issued.Add(1))}
	pick := func(string) Credential { return token }
	return Answer{For: pick, Life: time.Hour / 2, ValidUntil: time.Now().Add(time.Hour)}, nil
}

func TestTokenIsRenewedAheadAndOutlastsAFailedRenewal(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		owner := flight.NewOwner()
		defer owner.Close()
		source := new(hourlyTokens)
		cache := NewCache(source, "", owner, func(context.Context, error) {})
		tokenAfter := func(wait time.Duration) string {
			time.Sleep(wait)
			synctest.Wait()
			asked := time.Now()
			token, err := cache.Get(t.Context(), "app")
			require.NoError(t, err)
			require.Zero(t, time.Since(asked), "no request waits for a renewal")
			return token.Password
		}

		_, err := cache.Get(t.Context(), "app")
		require.NoError(t, err)
		require.Equal(t, "1", tokenAfter(31*time.Minute))
		require.Equal(t, "2", tokenAfter(time.Minute))

		source.down.Store(true)
		require.Equal(t, "2", tokenAfter(31*time.Minute))
		require.Equal(t, "2", tokenAfter(time.Minute))
		_, err = cache.State()
		require.ErrorContains(t, err, "the service is down")

		time.Sleep(time.Hour)
		_, err = cache.Get(t.Context(), "app")
		require.ErrorContains(t, err, "the service is down", "the token has ended")

		source.down.Store(false)
		time.Sleep(time.Minute)
		token, err := cache.Get(t.Context(), "app")
		require.NoError(t, err)
		require.Equal(t, "3", token.Password)
	})
}
