package placement

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/larder/larder/registry/oci"
)

func TestPlatformsAreNarrowedByWhereAPodMayRun(t *testing.T) {
	node := func(system, architecture, pool string) labels.Set {
		return labels.Set{corev1.LabelOSStable: system, corev1.LabelArchStable: architecture, "pool": pool}
	}
	nodes := []labels.Set{node("linux", "amd64", "a"), node("linux", "arm64", "b"), node("windows", "amd64", "c")}
	pools := Pools{}
	for _, n := range nodes {
		pools.Add(n)
	}
	affinity := `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: ` +
		`{nodeSelectorTerms: [{matchExpressions: [%s]}]}}}`
	for spec, want := range map[string]string{
		`{}`: "[linux/amd64 linux/arm64 windows/amd64] true",
		`nodeSelector: {kubernetes.io/arch: arm64}`: "[linux/arm64] true",
		`nodeSelector: {kubernetes.io/arch: s390x}`: "[linux/s390x] true",
		`nodeSelector: {pool: b}`:                   "[linux/amd64 linux/arm64] true",
		`nodeSelector: {pool: scaled-to-zero}`:      "[linux/amd64] false",
		`os: {name: windows}`:                       "[windows/amd64] true",
		fmt.Sprintf(affinity, `{key: kubernetes.io/arch, operator: NotIn, values: [amd64]}`): "[linux/arm64] true",
	} {
		var pod corev1.PodSpec
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &pod))
		p := TermsOf(pod)
		platforms := p.Platforms([]oci.Platform{PlatformOf(nodes[0])}, pools)
		require.Equal(t, want, fmt.Sprint(platforms, p.Certain(pools)), spec)
	}
}
