package kube

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/warmers/imagelist"
)

func TestWhatAWorkloadAsksFor(t *testing.T) {
	const pod = `{"imagePullSecrets": [{"name": "s"}], "initContainers": [{"name": "i", "image": "a.test/init:1"}],
		"containers": [{"name": "c", "image": "nginx"}, {"name": "n", "image": "local:1", "imagePullPolicy": "Never"}]}`
	template := `{"template": {"spec": ` + pod + `}}`
	owned := func(kind string) string {
		return `"metadata": {"ownerReferences": [{"apiVersion": "` + kind + `, "uid": "u", "controller": true}]}, `
	}
	const all = `container "i" a.test/init:1, container "c" docker.io/library/nginx:latest, [s]`
	const custom = "image a.test/init:1, image docker.io/library/local:1, image docker.io/library/nginx:latest, [s]"
	const complete = `"status": {"conditions": [{"type": "Complete", "status": "True"}]}, `
	const copied = `"metadata": {"labels": {"olm.copiedFrom": "x"}}, `
	revision := `"revision": 2, ` + owned(`apps/v1", "kind": "DaemonSet"`)
	for _, test := range []struct{ object, want string }{
		{`"v1", "kind": "Pod", "spec": ` + pod, all},
		{`"v1", "kind": "Pod", "status": {"phase": "Succeeded"}, "spec": ` + pod, "[]"},
		{`"v1", "kind": "Pod", ` + owned(`apps/v1", "kind": "ReplicaSet"`) + `"spec": ` + pod, all},
		{`"v1", "kind": "Pod", ` + owned(`db.test/v1", "kind": "Database"`) + `"spec": ` + pod, all},
		{`"apps/v1", "kind": "StatefulSet", "spec": ` + template, all},
		{`"batch/v1", "kind": "CronJob", "spec": {"jobTemplate": {"spec": ` + template + `}}`, all},
		{`"batch/v1", "kind": "Job", ` + complete + `"spec": ` + template, "[]"},
		{`"apps/v1", "kind": "ControllerRevision", ` + revision + `"data": {"spec": ` + template + `}`, all},
		{`"x.test/v1", "kind": "Bundle", "spec": ` + template, custom},
		{`"x.test/v1", "kind": "Bundle", ` + copied + `"spec": ` + template, "[]"},
	} {
		w := cmp.Or(workloadIn([]byte(`{"apiVersion": `+test.object+`}`)), new(workload))
		var got []string
		for _, m := range w.images {
			got = append(got, m.where+" "+m.Reference)
		}
		require.Equal(t, test.want, strings.Join(append(got, fmt.Sprint(w.secrets)), ", "), test.object)
	}
}

func TestRevisionThatStillRunsIsKeptBehindTwoBadOnes(t *testing.T) {
	revision := func(n int64, running bool) *workload {
		image := imagelist.Image{Reference: fmt.Sprint("v", n)}
		return &workload{revision: n, running: running, images: []mention{{Image: image}}}
	}
	var got []string
	revisions := []*workload{revision(4, true), revision(3, false), revision(2, true), revision(1, false)}
	for _, w := range extraImages(revision(4, false), revisions) {
		got = append(got, w.images[0].where+w.images[0].Reference)
	}
	require.Equal(t, []string{"v2", "the previous revision's v3"}, got)
}
