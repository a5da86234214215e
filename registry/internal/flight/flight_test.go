package flight

import (
	"context"
	"io"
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

func TestCallerThatComesLateGetsTheResultAndNotItsOwnTimeout(t *testing.T) {
	owner := NewOwner()
	defer owner.Close()
	var group Group[string, int]
	call := group.Join(t.Context(), owner, "key", func(context.Context) (int, error) { return 0, io.EOF })
	_, err := call.Wait(t.Context())
	require.ErrorIs(t, err, io.EOF)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 { // A select chooses at random.
		_, err = call.Wait(ended)
		require.ErrorIs(t, err, io.EOF)
	}
}
