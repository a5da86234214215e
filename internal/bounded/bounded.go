// Package bounded keeps caches and lists within a fixed size.
package bounded

import lru "github.com/hashicorp/golang-lru/v2"

// NewLRU returns a cache of at most size entries. The size must be positive.
func NewLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // The only error is for a size that is not positive.
	return cache
}

// Append adds an item to a list, and returns the last size items. Like append, it changes none of the list's own.
func Append[T any](list []T, item T, size int) []T {
	list = append(list, item)
	return list[max(0, len(list)-size):]
}
