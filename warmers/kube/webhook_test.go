package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/yaml"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8stest"
)

// review is a request to the webhook. It is an update if it has an old object.
type review struct {
	path        string
	object, old string
	dryRun      bool
}

func (c *cluster) send(hook http.Handler, r review) *admissionv1.AdmissionResponse {
	c.t.Helper()
	toJSON := func(document string) []byte {
		content, err := yaml.YAMLToJSON([]byte(document))
		require.NoError(c.t, err)
		return content
	}
	request := admissionv1.AdmissionRequest{UID: "r1", Namespace: team, Operation: admissionv1.Create, DryRun: &r.dryRun}
	request.Object.Raw = toJSON(r.object)
	if r.old != "" {
		request.Operation = admissionv1.Update
		request.OldObject.Raw = toJSON(r.old)
	}
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: &request})
	require.NoError(c.t, err)

	recorder := httptest.NewRecorder()
	hook.ServeHTTP(recorder, httptest.NewRequestWithContext(c.t.Context(), http.MethodPost, r.path, bytes.NewReader(body)))
	var answer admissionv1.AdmissionReview
	require.NoError(c.t, json.Unmarshal(recorder.Body.Bytes(), &answer))
	require.Equal(c.t, request.UID, answer.Response.UID)
	return answer.Response
}

// ask sends a review again if a busy machine made its checks miss the webhook's deadline.
func (c *cluster) ask(hook http.Handler, r review) (response *admissionv1.AdmissionResponse) {
	c.t.Helper()
	rig.Eventually(c.t, "the checks end in time", func() bool {
		response = c.send(hook, r)
		return !strings.Contains(strings.Join(response.Warnings, ""), "could not be checked in time")
	})
	return response
}

func TestWebhookDeniesOnlyWhatCannotPullAndOnlyWhenEnforcing(t *testing.T) {
	c := newCluster(t)
	c.applyPullSecret("login")
	c.start(Config{})
	hook := c.controller.Webhook()

	const typo = "up.test/app:typo"
	for name, test := range map[string]struct {
		pod, oldPod string
		denied      bool
		says        string
	}{
		"valid":               {pod: pod("up.test/app:v1")},
		"Istio's placeholder": {pod: pod("auto")},
		"missing tag": {
			pod:    pod("up.test/app:v1", typo),
			denied: true,
			says:   `container "c1": up.test/app:typo: manifest-unknown`,
		},
		"malformed": {pod: pod("up.test/App:v1"), denied: true, says: "invalid-reference"},
		"missing platform": {
			pod:    "nodeSelector: {kubernetes.io/arch: arm64}, " + pod("up.test/app:v1"),
			denied: true,
			says:   "no image for linux/arm64",
		},
		"missing platform that is a guess": {
			pod:  "os: {name: windows}, " + pod("up.test/app:v1"),
			says: "no image for windows/amd64",
		},
		"private":                  {pod: pod("up.test/secret:v1"), says: "denied"},
		"private with a secret":    {pod: "imagePullSecrets: [{name: login}], " + pod("up.test/secret:v1")},
		"secret cannot be read":    {pod: "imagePullSecrets: [{name: x}], " + pod(typo), says: "x cannot be read"},
		"update keeps a bad image": {oldPod: pod(typo), pod: pod(typo, "up.test/app:v1")},
		"update adds a bad image":  {oldPod: pod("up.test/app:v1"), pod: pod(typo), denied: true, says: typo},
	} {
		for _, path := range []string{"/warn", "/enforce"} {
			r := review{path: path, object: deployment("web", test.pod)}
			if test.oldPod != "" {
				r.old = deployment("web", test.oldPod)
			}
			response := c.ask(hook, r)

			which := name + " on " + path
			require.Equal(t, path == "/warn" || !test.denied, response.Allowed, which)
			switch {
			case !response.Allowed:
				require.Contains(t, response.Result.Message, test.says, which)
			case test.says != "":
				require.Contains(t, strings.Join(response.Warnings, "\n"), test.says, which)
			default:
				require.Empty(t, response.Warnings, which)
			}
		}
	}
}

func TestWebhookLeavesAloneWhatItCannotJudge(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	owned := ownedPod("db-0", "StatefulSet", "u", pod("up.test/app:typo"))
	for _, r := range []review{
		{path: "/enforce", object: owned},
		{path: "/enforce", object: deployment("web", pod("up.test/app:typo")), old: "{}"},
	} {
		response := c.send(c.controller.Webhook(), r)
		require.True(t, response.Allowed)
		require.Empty(t, response.Warnings)
	}

	recorder := httptest.NewRecorder()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/warn", strings.NewReader("{}"))
	c.controller.Webhook().ServeHTTP(recorder, request)
	require.Equal(t, http.StatusBadRequest, recorder.Code)
}

func TestAdmittedImagesAreWarmedButADryRunChangesNothing(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	hook := c.controller.Webhook()

	dry := review{path: "/warn", object: deployment("dry", pod("up.test/app:v1", "up.test/app:typo")), dryRun: true}
	require.Len(t, c.ask(hook, dry).Warnings, 1)
	require.Empty(t, c.warmer.Images(t.Context()))

	c.ask(hook, review{path: "/warn", object: deployment("web", pod("up.test/app:v2", "up.test/app:typo"))})
	require.Contains(t, c.api.AwaitEvent("web", "ImageCheckFailed"), "up.test/app:typo: manifest-unknown")
	rig.Eventually(t, "the admitted image is warm", func() bool {
		images, _ := c.images(warmers.FromAdmission)
		held := c.warmer.Images(t.Context())
		return slices.Contains(images, "up.test/app:v2") && len(held) > 0 && held[0].Whole
	})
	images, _ := c.images(warmers.FromAdmission)
	require.NotContains(t, images, "up.test/app:v1")
	require.Empty(t, c.api.Events("dry", "ImageCheckFailed"))
}

func TestWebhookAdmitsAHeldImageThatIsGoneUpstream(t *testing.T) {
	c := newCluster(t)
	c.api.Apply(deployment("old", pod("up.test/app:v1")))
	c.start(Config{Discover: true})
	c.awaitWarm("up.test/app:v1")
	c.up.Delete("app", "v1")
	require.NoError(t, c.warmer.Refresh(c.warmer.Statuses()[0].Key))
	rig.Eventually(t, "the loss is known", func() bool {
		return c.metrics.Gauge("larder_workloads_with_broken_images")[team] == 1
	})

	response := c.ask(c.controller.Webhook(), review{path: "/enforce", object: deployment("new", pod("up.test/app:v1"))})
	require.True(t, response.Allowed)
	require.Contains(t, strings.Join(response.Warnings, ""), "Larder has a cached copy")
}

func TestWebhookAdmitsWhileTheUpstreamHangs(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	defer c.up.Inject(registrytest.Fault{Hang: true})()

	var images []string
	for i := range maxWarnings + 2 {
		images = append(images, fmt.Sprint("up.test/app:typo", i))
	}
	response := c.send(c.controller.Webhook(), review{path: "/enforce", object: deployment("web", pod(images...))})
	require.True(t, response.Allowed)
	require.Contains(t, response.Warnings[0], "unreachable")
	require.Equal(t, []string{"and 2 more images"}, response.Warnings[maxWarnings:])
}

func (c *cluster) warnings(r review) string {
	c.t.Helper()
	response := c.ask(c.controller.Webhook(), r)
	require.True(c.t, response.Allowed)
	return strings.Join(response.Warnings, "\n")
}

func TestEnforcingWebhookSaysWhatItHasNotChecked(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	unmirrored := deployment("web", pod("elsewhere.test/app:v1"))
	require.Empty(t, c.warnings(review{path: "/warn", object: unmirrored}))
	require.Contains(t, c.warnings(review{path: "/enforce", object: unmirrored}), "elsewhere.test/app:v1 was not checked")
	require.Empty(t, c.warnings(review{path: "/enforce", object: deployment("gateway", pod("auto"))}))
}

func TestWebhookDoesNotCallAnUnreadableSecretADenial(t *testing.T) {
	c := newCluster(t)
	c.api.Break("secrets", k8stest.Forbidden)
	c.api.Break("serviceaccounts", k8stest.Forbidden)
	c.start(Config{})
	for _, secrets := range []string{"imagePullSecrets: [{name: login}], ", ""} {
		warning := c.warnings(review{path: "/enforce", object: deployment("web", secrets+pod("up.test/secret:v1"))})
		require.Contains(t, warning, "was not checked")
		require.Contains(t, warning, "the namespace team is not among Larder's secretNamespaces")
		require.NotContains(t, warning, "denied")
	}
}

func TestWebhookWarnsOfAMalformedSecretEvenForAPublicImage(t *testing.T) {
	c := newCluster(t)
	c.applyMalformedSecret("login")
	c.start(Config{})
	web := deployment("web", "imagePullSecrets: [{name: login}], "+pod("up.test/app:v1"))
	require.Contains(t, c.warnings(review{path: "/warn", object: web}), "the kubelet will fail every pull")
}

func TestWebhookChecksADebugContainerOfAWorkloadsPod(t *testing.T) {
	c := newCluster(t)
	c.start(Config{})
	before := ownedPod("web-1", "ReplicaSet", "u", pod("up.test/app:gone"))
	debug := `ephemeralContainers: [{name: shell, image: "up.test/app:typo"}], `
	after := ownedPod("web-1", "ReplicaSet", "u", debug+pod("up.test/app:gone"))
	response := c.ask(c.controller.Webhook(), review{path: "/enforce", object: after, old: before})
	require.False(t, response.Allowed)
	require.Contains(t, response.Result.Message, `ephemeral container "shell": up.test/app:typo: manifest-unknown`)
	require.NotContains(t, response.Result.Message, "gone")
}

func TestMistypedAdmissionLabelIsPointedOut(t *testing.T) {
	c := newCluster(t)
	c.applyNamespace(team, "larder.dev/admission: Enforce")
	c.applyNamespace("fine", "larder.dev/admission: warn")
	c.start(Config{Admission: true})
	const want = "the namespace team has the label larder.dev/admission=Enforce, which only warns"
	c.awaitWarning(want)
	require.Len(t, c.controller.Warnings(), 1)
	require.Contains(t, c.warnings(review{path: "/warn", object: deployment("web", pod("up.test/app:v1"))}), want)

	namespace := `{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {larder.dev/admission: Enforce}}}`
	require.Contains(t, c.warnings(review{path: "/namespace", object: namespace}), want)
}
