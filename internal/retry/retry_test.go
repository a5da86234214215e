package retry

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
)

func TestWhoWaitsForWhat(t *testing.T) {
	soon := func(kind oci.Kind) func() error {
		return func() error { return Soon(kind, time.Now().Add(2*time.Second), errors.New("not yet")) }
	}
	lasting := func() error {
		return &oci.Error{Kind: oci.RateLimited, RetryAt: time.Now().Add(time.Second), Err: errors.New("no")}
	}
	for name, c := range map[string]struct {
		mark      func(context.Context) context.Context
		failure   func() error
		wantCalls int
	}{
		"patient, short limit":   {Patiently, soon(oci.RateLimited), 10},
		"patient, slow upstream": {Patiently, soon(oci.Timeout), 10},
		"patient, lasting limit": {Patiently, lasting, 1},
		"client, short limit":    {ForClient, soon(oci.RateLimited), 3},
		"client, slow upstream":  {ForClient, soon(oci.Timeout), 1},
		"no waiting":             {Never, soon(oci.RateLimited), 1},
	} {
		virtualtime.Test(t, func(t *testing.T) {
			var calls int
			got, _ := Do(c.mark(t.Context()), func() (int, error) {
				calls++
				if calls == 10 {
					return calls, nil
				}
				return calls, c.failure()
			})
			require.Equal(t, c.wantCalls, got, name)
		})
	}
}
