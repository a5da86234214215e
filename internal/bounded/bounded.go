// Package bounded makes caches of a fixed size.
package bounded

import lru "github.com/hashicorp/golang-lru/v2"

// NewLRU returns a cache of at most size entries. The size must be positive.
func NewLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // The only error is for a size that is not positive.
	return cache
}
