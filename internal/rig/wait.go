package rig

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Eventually waits for a condition, far longer than it should ever take.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	started := time.Now()
	for !condition() {
		waited := time.Since(started)
		require.Less(t, waited, 30*time.Second, "gave up waiting until %s", what)
		// In virtual time a pause is free but a look is not, so a long wait looks less often.
		time.Sleep(min(max(waited/20, 5*time.Millisecond), 250*time.Millisecond))
	}
}
