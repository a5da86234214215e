package prepull

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNodeSelectorIsReadAsItIsTyped(t *testing.T) {
	selector, err := ParseNodeSelector([]string{"pool=gpu, topology.kubernetes.io/zone = a", "edge=", "pool=gpu"})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"pool": "gpu", "topology.kubernetes.io/zone": "a", "edge": ""}, selector)

	for text, cause := range map[string]string{
		"":              "is not a label",
		"pool":          "is not a label",
		"pool!=gpu":     "is not a label",
		"pool=a,pool=b": "no node can have pool=b beside pool=a",
	} {
		_, err := ParseNodeSelector([]string{text})
		require.ErrorContains(t, err, cause, text)
	}
}
