package k8s

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/internal/virtualtime"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

func newClient(t *testing.T, api *k8stest.Server) *Client {
	client, err := New(api.Kubeconfig, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return client
}

func applyPod(api *k8stest.Server, name string) {
	api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: team, name: %s}}`, name))
}

func watchPods(t *testing.T, api *k8stest.Server) *View[string] {
	return Watch(t.Context(), newClient(t, api), Query{Resource: Pods}, (*unstructured.Unstructured).GetName, func() {})
}

func TestViewListsInPagesWhereListsCannotBeStreamed(t *testing.T) {
	t.Parallel()
	api := k8stest.New(t)
	api.RefuseWatchLists()
	for i := range pageSize + 1 {
		applyPod(api, fmt.Sprint("pod-", i))
	}
	view := watchPods(t, api)
	rig.Eventually(t, "the view has synced", view.Synced)
	require.Len(t, view.Items(), pageSize+1)
	require.Empty(t, view.Failure())

	api.Delete("pods", "team", "pod-0")
	rig.Eventually(t, "the deletion is seen", func() bool { return !slices.Contains(view.Items(), "pod-0") })
}

func TestViewKeepsItsItemsThroughAnOutage(t *testing.T) {
	t.Parallel()
	api := k8stest.New(t)
	applyPod(api, "old")
	view := watchPods(t, api)
	rig.Eventually(t, "the view has synced", view.Synced)

	lift := api.Break("pods", k8stest.Unavailable)
	rig.Eventually(t, "the view fails", func() bool { return view.Failure() != "" })
	require.Equal(t, []string{"old"}, view.Items())

	applyPod(api, "new")
	lift()
	rig.Eventually(t, "the view has caught up", func() bool { return len(view.Items()) == 2 && view.Failure() == "" })
}

func TestEventIsMadeOnceForEachTopicByAllReplicas(t *testing.T) {
	t.Parallel()
	api := k8stest.New(t)
	about := corev1.ObjectReference{Kind: "Node", Name: "one"}
	for _, client := range []*Client{newClient(t, api), newClient(t, api)} {
		for _, topic := range []string{"a", "b", "a"} {
			client.Event(t.Context(), about, corev1.EventTypeWarning, "Broken", topic, topic)
		}
	}
	require.ElementsMatch(t, []string{"a", "b"}, api.Events("one", "Broken"))
	require.Equal(t, 4, api.Count(http.MethodPost, "events"))
}

func TestPatchFailsUnlessItsExpectationHolds(t *testing.T) {
	t.Parallel()
	api := k8stest.New(t)
	applyPod(api, "web")
	client := newClient(t, api)
	get := func() corev1.Pod { return k8stest.Get[corev1.Pod](api, "pods", "team", "web") }
	running := Set("/status", corev1.PodStatus{Phase: corev1.PodRunning})

	require.Error(t, client.Patch(t.Context(), Pods, "team", "web", Expect("/metadata/uid", "another"), running))
	require.Empty(t, get().Status.Phase)
	require.NoError(t, client.Patch(t.Context(), Pods, "team", "web", Expect("/metadata/uid", get().UID), running))
	require.Equal(t, corev1.PodRunning, get().Status.Phase)
}

func TestKeyringHasTheSecretsThatCouldBeRead(t *testing.T) {
	t.Parallel()
	api := k8stest.New(t)
	api.Apply(k8stest.PullSecret("team", "current", rig.Host, "first", "pw"))
	const legacy = `{"up.test": {"username": "second", "password": "pw"}}`
	api.Apply(k8stest.Secret("team", "old", "kubernetes.io/dockercfg", ".dockercfg", legacy))
	api.Apply(k8stest.Secret("team", "opaque", "Opaque", ".dockerconfigjson", `{"auths": `+legacy+`}`))

	keyring, err := newClient(t, api).Keyring(t.Context(), "team", []string{"current", "opaque", "old"})
	require.ErrorContains(t, err, "the pull secret opaque cannot be read: its type is not")
	var users []string
	for _, login := range keyring(rig.Repo("app")) {
		users = append(users, login.Username)
	}
	require.Equal(t, []string{"first", "second"}, users)
}

func TestMalformedSecretLeavesNoLogin(t *testing.T) {
	t.Parallel()
	api := k8stest.New(t)
	api.Apply(k8stest.PullSecret("team", "good", rig.Host, "first", "pw"))
	api.Apply(k8stest.Secret("team", "bad", "kubernetes.io/dockercfg", ".dockercfg", `{"other.test": {"auth": "!"}}`))

	client := newClient(t, api)
	names := []string{"good", "bad", "missing"}
	keyring, err := client.Keyring(t.Context(), "team", names)
	require.ErrorContains(t, err, "the pull secret bad cannot be read: it is malformed")
	require.Empty(t, keyring(rig.Repo("app")))
	require.True(t, client.LastSecretError("team", names).Malformed())
}

func TestMemoOutlastsAnOutageButNotADeletion(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		memo := NewMemo[string](time.Minute)
		get := func(value string, err error) string {
			value, _ = memo.Get(Name{Name: "key"}, func() (string, error) { return value, err })
			return value
		}
		require.Equal(t, "first", get("first", nil))
		require.Equal(t, "first", get("second", nil))

		time.Sleep(time.Minute)
		require.Equal(t, "first", get("", errors.New("connection refused")))

		time.Sleep(failureLife)
		require.Empty(t, get("", apierrors.NewNotFound(Secrets.GroupResource(), "key")))

		time.Sleep(failureLife)
		require.Equal(t, "third", get("third", nil))
	})
}
