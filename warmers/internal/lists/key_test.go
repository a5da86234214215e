package lists_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/warmers/internal/lists"
)

func TestKeyIsReadBackFromItsID(t *testing.T) {
	for _, key := range []lists.Key{
		{Source: lists.FromAPI, Name: "base"},
		{Source: lists.FromFile, Namespace: `/my "lists"\`, Name: "ü\n 100%.txt"},
	} {
		require.Equal(t, key, lists.KeyAtStartOf(lists.ID(key)+"up.test/app:v1"))
	}
}
