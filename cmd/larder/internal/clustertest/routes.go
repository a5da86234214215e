package clustertest

import (
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Install is a release of the chart. Its accounts are NAME-reader and NAME-admin.
type Install struct {
	Namespace, Name string
	// Endpoint is the address of its admin listener, or empty if no pod is ready.
	Endpoint string
	// Old leaves out the annotations.
	Old bool
}

// Add creates the admin Service of an install.
func (c *Cluster) Add(install Install) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.installs = append(c.installs, install)
}

// Issued names the account of each token that has been asked for.
func (c *Cluster) Issued() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.issued)
}

func (c *Cluster) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /apis/authentication.k8s.io/v1/selfsubjectreviews", review)
	mux.HandleFunc("GET /api/v1/services", c.listServices)
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/services", c.listServices)
	mux.HandleFunc("POST /api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", c.issueToken)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/services/{name}/proxy/{path...}", c.proxy)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, valid := userOf(r); !valid {
			refuse(w, http.StatusUnauthorized, "Unauthorized")
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// authorize answers 403 unless the user is the admin, or is the reader and readerMay is set.
func authorize(w http.ResponseWriter, r *http.Request, readerMay bool) bool {
	user, _ := userOf(r)
	if user == Admin || user == Reader && readerMay {
		return true
	}
	refuse(w, http.StatusForbidden, "User "+user+" cannot "+r.Method+" "+r.URL.Path)
	return false
}

func review(w http.ResponseWriter, r *http.Request) {
	var answer authenticationv1.SelfSubjectReview
	answer.Status.UserInfo.Username, _ = userOf(r)
	reply(w, http.StatusCreated, answer)
}

// installsIn takes "" for all namespaces.
func (c *Cluster) installsIn(namespace string) []Install {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.installs), func(install Install) bool {
		return namespace != "" && install.Namespace != namespace
	})
}

func (c *Cluster) listServices(w http.ResponseWriter, r *http.Request) {
	namespace := r.PathValue("namespace")
	installs := c.installsIn(namespace)
	if !authorize(w, r, namespace != "" && len(installs) > 0) {
		return
	}
	list := corev1.ServiceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceList"}}
	for _, install := range installs {
		meta := metav1.ObjectMeta{Namespace: install.Namespace, Name: install.Name + "-admin"}
		if !install.Old {
			meta.Annotations = map[string]string{
				"larder.dev/api-port":       "http:admin",
				"larder.dev/reader-account": install.Name + "-reader",
				"larder.dev/admin-account":  install.Name + "-admin",
			}
		}
		list.Items = append(list.Items, corev1.Service{ObjectMeta: meta})
	}
	reply(w, http.StatusOK, list)
}

func (c *Cluster) issueToken(w http.ResponseWriter, r *http.Request) {
	account := r.PathValue("name")
	if !authorize(w, r, strings.HasSuffix(account, "-reader")) {
		return
	}
	c.mu.Lock()
	c.issued = append(c.issued, account)
	c.mu.Unlock()
	reply(w, http.StatusCreated, authenticationv1.TokenRequest{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
		Status:   authenticationv1.TokenRequestStatus{Token: Token(r.PathValue("namespace"), account)},
	})
}

func (c *Cluster) proxy(w http.ResponseWriter, r *http.Request) {
	if !authorize(w, r, r.Method == http.MethodGet) {
		return
	}
	var endpoint string
	for _, install := range c.installsIn(r.PathValue("namespace")) {
		if r.PathValue("name") == "http:"+install.Name+"-admin:admin" {
			endpoint = install.Endpoint
		}
	}
	if endpoint == "" {
		refuse(w, http.StatusServiceUnavailable, "no endpoints available for service "+r.PathValue("name"))
		return
	}
	proxy := httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		request.Out.URL.Scheme = "http"
		request.Out.URL.Host = endpoint
		request.Out.URL.Path = "/" + r.PathValue("path")
		request.Out.Header.Del("Authorization")
	}}
	proxy.ServeHTTP(w, r)
}
