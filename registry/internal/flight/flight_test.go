package flight

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/background"
)

func TestPanicFailsItsCallAndLeavesTheKeyFree(t *testing.T) {
	owner := NewOwner()
	defer owner.Close()
	var group Group[string, int]
	panics := func(context.Context) (int, error) { panic("a bug") }
	_, err := group.Join(t.Context(), owner, "key", panics).Wait(t.Context())
	require.ErrorIs(t, err, background.ErrPanic)

	works := func(context.Context) (int, error) { return 7, nil }
	value, err := group.Join(t.Context(), owner, "key", works).Wait(t.Context())
	require.NoError(t, err)
	require.Equal(t, 7, value)
}
