package bounded_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/larder/larder/internal/bounded"
)

func TestAppendKeepsTheLastItems(t *testing.T) {
	assert.Equal(t, []int{1}, bounded.Append(nil, 1, 2))
	assert.Equal(t, []int{1, 2}, bounded.Append([]int{1}, 2, 2))
	assert.Equal(t, []int{3, 4}, bounded.Append([]int{1, 2, 3}, 4, 2))
}

func TestAppendLeavesTheListAsItWas(t *testing.T) {
	list := append(make([]int, 0, 8), 1, 2)
	assert.Equal(t, []int{2, 3}, bounded.Append(list, 3, 2))
	assert.Equal(t, []int{1, 2}, list)
}
