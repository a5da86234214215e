package notify

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyPushedTagsAndDeletionsAreHints(t *testing.T) {
	const harbor = `{"resources": [
		{"tag": "v1", "resource_url": "harbor.test/team/app:v1"},
		{"tag": "sha256:ab", "resource_url": "harbor.test/team/app@sha256:ab"}
	], "repository": {"name": "app", "repo_full_name": "team/app"}}`
	pushedToHarbor := Hint{Host: "harbor.test", Path: "team/app", Tag: "v1"}

	for body, want := range map[string][]Hint{
		`{"type": "PUSH_ARTIFACT", "event_data": ` + harbor + `}`:    {pushedToHarbor},
		`{"type": "harbor.artifact.pushed", "data": ` + harbor + `}`: {pushedToHarbor},
		`{"type": "DELETE_ARTIFACT", "event_data": ` + harbor + `}`: {
			pushedToHarbor, {Host: "harbor.test", Path: "team/app"},
		},
		`{"type": "PULL_ARTIFACT", "event_data": ` + harbor + `}`: nil,
		`{"type": "QUOTA_WARNING"}`:                               nil,
		`{"events": []}`:                                          nil,
		`{"events": [
			{"action": "push", "target": {"repository": "app", "url": "https://r.test/v2/app/blobs/sha256:ab"}},
			{"action": "pull", "target": {"repository": "app", "tag": "v1"}},
			{"action": "push", "target": {"repository": "app", "tag": "v2", "url": "https://r.test/v2/app/manifests/x"},
				"request": {"host": "10.0.0.1:5000"}},
			{"action": "delete", "target": {"repository": "app", "tag": "v3"}, "request": {"host": "r.test"}}
		]}`: {{Host: "r.test", Path: "app", Tag: "v2"}, {Host: "r.test", Path: "app", Tag: "v3"}},
	} {
		hints, err := Parse([]byte(body))
		require.NoError(t, err, body)
		require.Equal(t, want, hints, body)
	}
	for _, body := range []string{"", "text", "[]", `{"push_data": {}}`} {
		_, err := Parse([]byte(body))
		require.Error(t, err, body)
	}
}
