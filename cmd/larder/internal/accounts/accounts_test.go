package accounts

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/warmers/api"
)

func checkerOf(review reviewer) *Checker {
	return newChecker(Config{Reader: "reader", Admin: "admin"}, review, "larder")
}

func statusOf(t *testing.T, checker *Checker, token string) int {
	_, err := checker.Check(t.Context(), token)
	if problem, refused := errors.AsType[*api.Problem](err); refused {
		return problem.Status
	}
	require.NoError(t, err)
	return http.StatusOK
}

func TestAnswerIsRememberedBrieflyAndAFailureNotAtAll(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		user, failure := "", errors.New("connection refused")
		checker := checkerOf(func(context.Context, string) (string, error) { return user, failure })
		require.Equal(t, http.StatusServiceUnavailable, statusOf(t, checker, "token"))

		user, failure = userName("larder", "admin"), nil
		require.Equal(t, http.StatusOK, statusOf(t, checker, "token"))

		user = ""
		for i := range 2 * maxAnswers {
			require.Equal(t, http.StatusUnauthorized, statusOf(t, checker, strconv.Itoa(i)))
		}
		require.Equal(t, http.StatusOK, statusOf(t, checker, "token"))
		require.Equal(t, maxAnswers, checker.refused.Len())

		time.Sleep(answerLife)
		require.Equal(t, http.StatusUnauthorized, statusOf(t, checker, "token"))
	})
}

func TestOnlyAFewReviewsRunAtOnce(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		checker := checkerOf(func(ctx context.Context, _ string) (string, error) {
			begun.Add(1)
			<-ctx.Done()
			return "", ctx.Err()
		})
		statuses := make([]int, 3*maxReviews)
		var callers sync.WaitGroup
		for i := range statuses {
			callers.Go(func() { statuses[i] = statusOf(t, checker, strconv.Itoa(i)) })
		}
		synctest.Wait()
		require.EqualValues(t, maxReviews, begun.Load())

		callers.Wait()
		for _, status := range statuses {
			require.Equal(t, http.StatusServiceUnavailable, status)
		}
	})
}
