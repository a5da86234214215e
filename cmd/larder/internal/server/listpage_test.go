package server

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/warmers"
)

func TestPagesOfAListHaveItsProblemsFirst(t *testing.T) {
	s := warming(t)
	for _, tag := range []string{"a", "b", "deleted"} {
		s.up.AddImage("app", tag, 100)
	}
	const images = "up.test/app:a\nup.test/app:b\nup.test/app:deleted\nup.test/app:never"
	call[warmers.Status](t, s, "PUT warmlists/base", images, http.StatusCreated)
	s.await(t, "base")
	s.up.Delete("app", "deleted")
	call[warmers.Status](t, s, "POST warmlists/base/refresh", "", http.StatusAccepted)
	s.await(t, "base")

	for query, want := range map[string]struct {
		tags     string
		matching int
	}{
		"":                 {"never deleted a b", 4},
		"offset=1&limit=2": {"deleted a", 4},
		"q=APP:B":          {"b", 1},
		"offset=4":         {"", 4},
	} {
		page := call[struct {
			List                             warmers.Status
			Images, Warm, Problems, Matching int
		}](t, s, "GET warmlists/base/images?"+query, "", http.StatusOK)
		var tags []string
		for _, image := range page.List.Images {
			tags = append(tags, strings.TrimPrefix(image.Reference, "up.test/app:"))
		}
		require.Equal(t, want.tags, strings.Join(tags, " "), query)
		require.Equal(t, []int{4, 3, 2, want.matching}, []int{page.Images, page.Warm, page.Problems, page.Matching})
	}
}
