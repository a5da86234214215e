// Package paging cuts long answers into pages.
package paging

// Page is at most Limit items, after the first Offset. Neither may be negative.
type Page struct{ Offset, Limit int }

// Cut returns the items on a page. Past the end there are none.
func Cut[T any](all []T, page Page) []T {
	rest := all[min(page.Offset, len(all)):]
	return rest[:min(page.Limit, len(rest))]
}
