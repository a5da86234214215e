package slots

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func TestOneRepositoryCannotTakeEverySlot(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		pool := NewPool(16)
		take := func(repo string) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := pool.Take(ctx, repo)
			return err
		}
		for range 14 {
			require.NoError(t, take("greedy"))
		}
		require.ErrorIs(t, take("greedy"), context.DeadlineExceeded)
		require.NoError(t, take("other"))
		require.NoError(t, take("other"))
		require.Error(t, take("third"))
		require.Equal(t, 16, pool.Used())
	})
}

func TestFreeSlotGoesToTheRepositoryThatHoldsTheFewest(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		pool := NewPool(2)
		_, _ = pool.Take(t.Context(), "busy")
		release, _ := pool.Take(t.Context(), "busy")
		served := make(chan string, 4)
		for _, repo := range []string{"busy", "first", "busy", "second"} {
			go func() {
				if release, err := pool.Take(t.Context(), repo); err == nil {
					served <- repo
					release()
				}
			}()
			synctest.Wait()
		}
		release()
		release()
		require.Equal(t, []string{"first", "second", "busy", "busy"}, []string{<-served, <-served, <-served, <-served})
		synctest.Wait()
		require.Equal(t, 1, pool.Used())
	})
}
