package ratelimit

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/retry"
	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/registry/oci"
)

var errTooMany = errors.New("429")

func pull(repo string) Scope { return Scope{Kind: "GET manifests", Repo: repo} }

func TestRetryAfter(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		now := time.Now()
		for header, want := range map[string]time.Duration{
			"":                            0,
			"soon":                        0,
			"0":                           0,
			"-5":                          0,
			"NaN":                         0,
			"7":                           7 * time.Second,
			"2.5":                         2500 * time.Millisecond,
			"0.001":                       time.Second,
			"86400":                       MaxWait,
			"1e30":                        MaxWait,
			fmt.Sprint(now.Unix() + 20):   20 * time.Second,
			fmt.Sprint(now.Unix() - 20):   0,
			fmt.Sprint(now.Unix() + 9000): MaxWait,
			now.Add(time.Minute).UTC().Format(http.TimeFormat): time.Minute,
		} {
			require.Equal(t, want, ParseRetryAfter(header), header)
		}
	})
}

func TestGuessedWaitDoublesAndStopsBeingWorthIt(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		l := New()
		var waits []string
		for range 7 {
			require.NoError(t, l.Admit(pull("busy")))
			err, _ := l.Refused(pull("busy"), Refusal{Cause: errTooMany})
			require.Error(t, l.Admit(pull("busy")))
			l.Served(pull("other"))
			waits = append(waits, fmt.Sprint(time.Until(err.RetryAt), " ", retry.IsSoon(err)))
			time.Sleep(time.Until(err.RetryAt))
		}
		require.Equal(t, []string{"1s true", "2s true", "4s true", "8s true", "16s false", "30s false", "30s false"}, waits)
	})
}

func TestBackoffIsWidenedOnlyOnEvidence(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		l, minute := New(), Refusal{Cause: errTooMany, Wait: time.Minute}
		for i := range 2 * (reposToWiden - 1) {
			_, held := l.Refused(pull(fmt.Sprint(i)), minute)
			require.Equal(t, pull(fmt.Sprint(i)), held)
			require.NoError(t, l.Admit(pull("other")))
			if i == reposToWiden-2 {
				l.Served(pull("other"))
			}
		}
		_, _ = l.Refused(pull("one more"), minute)
		require.Equal(t, time.Now().Add(time.Second), oci.RetryAt(l.Admit(pull("other"))))
		require.NoError(t, l.Admit(Scope{Kind: "HEAD manifests", Repo: "other"}))

		minute.Wide = true
		_, held := l.Refused(pull("quota"), minute)
		require.Equal(t, pull(""), held)
		require.Equal(t, time.Now().Add(time.Minute), oci.RetryAt(l.Admit(pull("other"))))
	})
}

func TestHeldRequestsGoAgainOneAtATime(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		l := New()
		for _, repo := range []string{"a", "b"} {
			_, _ = l.Refused(pull(repo), Refusal{Cause: errTooMany})
		}
		time.Sleep(time.Second)
		require.NoError(t, l.Admit(pull("a")))
		require.Equal(t, time.Now().Add(time.Second), oci.RetryAt(l.Admit(pull("b"))))
		l.Served(pull("a"))
		require.NoError(t, l.Admit(pull("a")))
		require.Equal(t, time.Now().Add(time.Second/2), oci.RetryAt(l.Admit(pull("b"))))
	})
}
