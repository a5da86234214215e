package api

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/larder/larder/internal/paging"
)

const (
	defaultPageSize = 50
	maxPageSize     = 200
	maxSearchText   = 1000
)

// searchOf reads the parameters q, offset and limit.
func searchOf(r *http.Request) (text string, page paging.Page, err error) {
	query := r.URL.Query()
	page.Offset, err = strconv.Atoi(cmp.Or(query.Get("offset"), "0"))
	if err != nil || page.Offset < 0 {
		return "", page, problemf(http.StatusBadRequest, "offset must be a number from 0 up")
	}
	page.Limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPageSize)))
	if err != nil || page.Limit < 1 || page.Limit > maxPageSize {
		return "", page, problemf(http.StatusBadRequest, "limit must be a number from 1 to %d", maxPageSize)
	}
	if len(query.Get("q")) > maxSearchText {
		return "", page, problemf(http.StatusBadRequest, "a search can have %d characters", maxSearchText)
	}
	return query.Get("q"), page, nil
}
