package paging

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCutStaysWithinTheItems(t *testing.T) {
	all := []int{1, 2, 3}
	assert.Equal(t, []int{2}, Cut(all, Page{Offset: 1, Limit: 1}))
	assert.Equal(t, []int{3}, Cut(all, Page{Offset: 2, Limit: math.MaxInt}))
	assert.Empty(t, Cut(all, Page{Offset: math.MaxInt, Limit: 1}))
}
