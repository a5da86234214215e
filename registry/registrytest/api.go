package registrytest

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/registry/oci"
)

var apiRoute = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs|tags|referrers)/([^/]+)$`)

// exchange is one request being answered.
type exchange struct {
	http.ResponseWriter
	upstream     *Upstream
	request      *http.Request
	record       *Request
	name, target string
}

func (u *Upstream) serveAPI(w http.ResponseWriter, r *http.Request) {
	record := u.record(r)
	w = statusRecorder{ResponseWriter: w, record: record}
	if u.failEarly(w, r) {
		return
	}
	path, underPrefix := strings.CutPrefix(r.URL.Path, u.options.PathPrefix)
	route := apiRoute.FindStringSubmatch(path)
	switch {
	case r.URL.Path == "/token":
		u.serveToken(w, r)
	case underPrefix && path == "/v2/":
		u.admit(w, r, "", "")
	case !underPrefix || route == nil:
		// What a repository manager's web interface does with a wrong path.
		_, _ = fmt.Fprint(w, "<!DOCTYPE html><html><body>Welcome</body></html>")
	case u.options.RejectNS && r.URL.Query().Has("ns"):
		refuse(w, http.StatusBadRequest, "UNSUPPORTED")
	case !u.admit(w, r, route[1], route[2]):
	case !u.withinRate():
		refuse(w, http.StatusTooManyRequests, "TOOMANYREQUESTS")
	default:
		x := exchange{ResponseWriter: w, upstream: u, request: r, record: record, name: route[1], target: route[3]}
		handlers := map[string]func(){"manifests": x.manifest, "blobs": x.blob, "tags": x.tags, "referrers": x.referrers}
		handlers[route[2]]()
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	message := strings.ToLower(strings.ReplaceAll(code, "_", " "))
	_, _ = fmt.Fprintf(w, `{"errors":[{"code":%q,"message":%q}]}`, code, message)
}

// read looks at the repository under the lock. A missing one reads as empty.
func (x exchange) read(look func(*repository)) {
	x.upstream.mu.Lock()
	defer x.upstream.mu.Unlock()
	if r := x.upstream.repos[x.name]; r != nil {
		look(r)
	}
}

func (x exchange) manifest() {
	var m oci.Manifest
	x.read(func(r *repository) {
		d, tagged := r.tags[x.target]
		if !tagged {
			d = oci.Digest(x.target)
		}
		m = r.manifests[d]
	})
	quirks := x.upstream.options.Quirks
	switch {
	case quirks.NoManifestHead && x.request.Method == http.MethodHead:
		refuse(x, http.StatusMethodNotAllowed, "UNSUPPORTED")
	case m.Digest == "" || quirks.StrictAccept && !strings.Contains(x.request.Header.Get("Accept"), m.MediaType):
		refuse(x, http.StatusNotFound, "MANIFEST_UNKNOWN")
	case !x.withinQuota():
		refuse(x, http.StatusTooManyRequests, "TOOMANYREQUESTS")
	default:
		if quirks.NoContentType {
			m.MediaType = "text/plain; charset=utf-8"
		}
		content := BlobOf(m.Body)
		content.Digest = m.Digest
		if quirks.WrongDigest {
			content.Digest = oci.DigestOf([]byte(m.Digest))
		}
		x.send(m.MediaType, content)
	}
}

func (x exchange) withinQuota() bool {
	quota := x.upstream.options.Quota
	if quota == 0 {
		return true
	}
	x.upstream.mu.Lock()
	defer x.upstream.mu.Unlock()
	if x.request.Method == http.MethodGet {
		x.upstream.quotaUsed++
	}
	x.Header().Set("Ratelimit-Limit", fmt.Sprintf("%d;w=21600", quota))
	x.Header().Set("Ratelimit-Remaining", fmt.Sprintf("%d;w=21600", max(0, quota-x.upstream.quotaUsed)))
	return x.request.Method == http.MethodHead || x.upstream.quotaUsed <= quota
}

func (x exchange) findBlob() (b Blob) {
	x.read(func(r *repository) { b = r.blobs[oci.Digest(x.target)] })
	return b
}

func (x exchange) blob() {
	b := x.findBlob()
	switch {
	case x.upstream.options.NoBlobHead && x.request.Method == http.MethodHead:
		refuse(x, http.StatusUnauthorized, "UNAUTHORIZED")
	case b.Digest == "":
		refuse(x, http.StatusNotFound, "BLOB_UNKNOWN")
	case x.upstream.options.RedirectBlobs:
		signature := x.upstream.sign(x.request.Method)
		signed := fmt.Sprintf("%s%s/cdn/%s/%s?signature=%s",
			x.upstream.scheme(), x.upstream.cdn.address, x.name, b.Digest, signature)
		http.Redirect(x, x.request, signed, http.StatusTemporaryRedirect)
	default:
		x.sendBlob("application/octet-stream", b)
	}
}

// Signature starts the signature of every signed URL, so that a test can search for leaks.
const Signature = "s3cr3t-signature"

func (u *Upstream) sign(method string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return fmt.Sprintf("%s-%s-%d", Signature, method, u.signature)
}

// ExpireSignedURLs ends every signed URL that has been handed out.
func (u *Upstream) ExpireSignedURLs() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.signature++
}

func (u *Upstream) serveCDN(w http.ResponseWriter, r *http.Request) {
	record := u.record(r)
	w = statusRecorder{ResponseWriter: w, record: record}
	x := exchange{ResponseWriter: w, upstream: u, request: r, record: record}
	path := strings.TrimPrefix(r.URL.Path, "/cdn/")
	slash := max(0, strings.LastIndexByte(path, '/'))
	x.name, x.target = path[:slash], strings.TrimPrefix(path[slash:], "/")
	if u.failEarly(w, r) {
		return
	}
	b := x.findBlob()
	switch {
	case r.Header.Get("Authorization") != "":
		w.WriteHeader(http.StatusBadRequest)
	case r.URL.Query().Get("signature") != u.sign(r.Method):
		w.WriteHeader(http.StatusForbidden)
	case b.Digest == "":
		w.WriteHeader(http.StatusNotFound)
	default:
		x.sendBlob("binary/octet-stream", b)
	}
}

func (x exchange) tags() {
	var tags []string
	x.read(func(r *repository) { tags = append([]string{}, slices.Sorted(maps.Keys(r.tags))...) })
	if tags == nil {
		refuse(x, http.StatusNotFound, "NAME_UNKNOWN")
		return
	}
	x.Header().Set("Content-Type", "application/json")
	_, _ = x.Write(encode(struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}{x.name, page(x, tags)}))
}

func (x exchange) referrers() {
	if x.upstream.options.NoReferrers {
		http.NotFound(x, x.request)
		return
	}
	entries := []oci.Descriptor{}
	x.read(func(r *repository) { entries = append(entries, r.referrers[oci.Digest(x.target)]...) })
	x.Header().Set("Content-Type", oci.MediaTypeIndex)
	_, _ = x.Write(encode(v1.Index{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeIndex,
		Manifests: page(x, entries),
	}))
}

func page[T any](x exchange, all []T) []T {
	start, _ := strconv.Atoi(x.request.URL.Query().Get("cursor"))
	rest := all[min(max(start, 0), len(all)):]
	if size := x.upstream.options.PageSize; size > 0 && len(rest) > size {
		x.Header().Set("Link", fmt.Sprintf(`<%s?cursor=%d>; rel="next"`, x.request.URL.Path, start+size))
		return rest[:size]
	}
	return rest
}
