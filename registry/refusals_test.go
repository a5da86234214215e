package registry_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/oci"
)

const signInPage = "<html><body>Sign in</body></html>"

func TestBlockPageIsAnOutageUnderEveryLogin(t *testing.T) {
	for name, login := range logins {
		for pageName, page := range map[string]fault{
			"403":   {Status: 403, Body: signInPage, ContentType: "text/html"},
			"JSON":  {Status: 403, Body: `{"message": "Forbidden"}`, ContentType: "application/json"},
			"XHTML": {Status: 200, Body: signInPage, ContentType: "application/xhtml+xml"},
		} {
			t.Run(name+"/"+pageName, func(t *testing.T) {
				r := start(t, rig.Options{Upstream: login, Configure: withPassword(rig.File(t, "pw"))})
				r.Up.SetAccount("robot", "pw", "app")
				image := r.Up.AddImage("app", "v1", kib)
				referrers := "/v2/app/referrers/" + string(image.Digest)
				r.Pull("app", "v1", image)
				require.Equal(t, http.StatusOK, r.Get(referrers).Status)

				r.Up.Inject(page)
				r.Pull("app", "v1", image)
				require.Equal(t, http.StatusOK, r.Get(referrers).Status)
				require.Equal(t, http.StatusBadGateway, r.Get(rig.ManifestPath("app", "cold")).Status)
				require.NotContains(t, r.Logs.String(), "rejected")
				r.Up.Stop()
				r.Pull("app", "v1", image)
			})
		}
	}
}

func TestPageForOneRepositoryAloneIsADenial(t *testing.T) {
	rig.InVirtualTime(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		r.Pull("app", "v1", r.Up.AddImage("app", "v1"))
		r.Up.Inject(fault{Match: match{Path: "/app/"}, Status: 403, Page: true})
		require.Equal(t, http.StatusForbidden, r.Get(v1).Status)
	})
}

func TestPolicyRefusalIsADenialWithTheRegistrysMessage(t *testing.T) {
	const message = "current image with 3 vulnerabilities cannot be pulled due to configured policy"
	r := start(t, rig.Options{Upstream: logins["bearer"]})
	r.Up.Inject(fault{
		Match: match{Path: "/app/"}, Status: 412, ContentType: "application/json",
		Body: `{"errors": [{"code": "PROJECTPOLICYVIOLATION", "message": "` + message + `"}]}`,
	})
	reply := r.Get(v1)
	require.Equal(t, http.StatusForbidden, reply.Status)
	require.Contains(t, string(reply.Body), message)
	require.NotContains(t, string(reply.Body), "--client-credentials")
}

func TestAnswerThatIsNoIndexOfReferrersMeansNoAPI(t *testing.T) {
	site := rig.Upstream(t, upConfig{})
	r := start(t, rig.Options{})
	image := r.Up.AddImage("app", "")
	index := r.Up.AddIndex("app", "v1", image)
	other := r.Up.AddIndex("app", "v2", r.Up.AddImage("app", "", kib))
	for name, f := range map[string]fault{
		"redirect to a page": {Status: 307, Location: site.URL + "/signin"},
		"redirect loop":      {Status: 307, Location: "./" + string(index.Digest)},
		"stray JSON":         {Status: 200, Body: `{"status": "ok"}`},
		"a manifest":         {Status: 200, Body: string(image.Body), ContentType: oci.MediaTypeManifest},
		"the subject itself": {Status: 200, Body: string(index.Body), ContentType: oci.MediaTypeIndex},
		"an index of images": {Status: 200, Body: string(other.Body), ContentType: oci.MediaTypeIndex},
		"no content":         {Status: 204},
		"bad request":        {Status: 400},
	} {
		f.Path = "/referrers/"
		lift := r.Up.Inject(f)
		require.Equal(t, http.StatusNotFound, r.Get("/v2/app/referrers/"+string(index.Digest)).Status, name)
		lift()
	}
}
