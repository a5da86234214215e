package bucket

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	s3URL     = "s3://cache/larder?"
	azureURL  = "azblob://cache/larder?account=larder&"
	googleURL = "gs://cache/larder?"
)

// standIn is a store that answers as a test says, for what the emulators in e2e cannot be made to do.
type standIn struct {
	*Bucket
	mu       sync.Mutex
	requests []*http.Request
}

func startStandIn(t *testing.T, bucketURL string, answer http.HandlerFunc) *standIn {
	for name, value := range map[string]string{
		"HOME": t.TempDir(), "AWS_PROFILE": "", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", azureKeyVariable: "c2VjcmV0\n",
	} {
		t.Setenv(name, value)
	}
	s := new(standIn)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.requests = append(s.requests, r)
		answer(w, r)
	}))
	t.Cleanup(server.Close)

	u, err := url.Parse(bucketURL + "endpoint=" + server.URL)
	require.NoError(t, err)
	s.Bucket, err = New(t.Context(), u)
	require.NoError(t, err)
	return s
}

// seen describes each request so far.
func seen[T any](s *standIn, describe func(*http.Request) T) []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []T
	for _, r := range s.requests {
		all = append(all, describe(r))
	}
	return all
}

// refuse answers in a way that S3's and Azure's libraries both read.
func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Ms-Error-Code", code)
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>no</Message></Error>", code)
}

func aclOf(r *http.Request) string { return r.Header.Get("X-Amz-Acl") }

func TestS3ThatRefusesTheACLGetsNoneAgain(t *testing.T) {
	const owner = "bucket-owner-full-control"
	for refusal, want := range map[int][]string{
		0:                         {owner, owner},
		http.StatusBadRequest:     {owner, "", ""},
		http.StatusForbidden:      {owner, "", ""},
		http.StatusNotImplemented: {owner, "", ""},
	} {
		s := startStandIn(t, s3URL, func(w http.ResponseWriter, r *http.Request) {
			if refusal != 0 && aclOf(r) != "" {
				refuse(w, refusal, "NoACLs")
			}
		})
		for range 2 {
			require.NoError(t, s.Put(t.Context(), "/format", []byte("content")))
		}
		require.Equal(t, want, seen(s, aclOf))
	}
}

func TestS3KeepsItsACLAfterARefusalForAnotherCause(t *testing.T) {
	s := startStandIn(t, s3URL, func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "AccessDenied")
	})
	for range 2 {
		require.EqualError(t, s.Put(t.Context(), "/format", nil), "writing larder/format: S3 answered 403 AccessDenied: no")
	}
	require.NotEmpty(t, seen(s, aclOf)[2])
}

func TestS3FolderIsDeletedWithNoBatch(t *testing.T) {
	s := startStandIn(t, s3URL, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, `<ListBucketResult><Contents><Key>larder/a/</Key></Contents>
				<Contents><Key>larder/a/1</Key></Contents><Contents><Key>larder/a/2</Key></Contents></ListBucketResult>`)
		}
	})
	require.NoError(t, s.DeleteFolder(t.Context(), "/a"))
	want := []string{"GET /cache", "DELETE /cache/larder/a/1", "DELETE /cache/larder/a/2"}
	require.Equal(t, want, seen(s, func(r *http.Request) string { return r.Method + " " + r.URL.Path }))
}

// The stand-in refuses the first part, whose size tells how many there would be.
func TestHugeObjectFitsInTheNumberOfPartsThatAStoreTakes(t *testing.T) {
	const size = 200 << 30
	for _, bucketURL := range []string{s3URL, azureURL} {
		s := startStandIn(t, bucketURL, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("uploads") {
				_, _ = io.WriteString(w, "<Result><UploadId>1</UploadId></Result>")
			} else {
				refuse(w, http.StatusConflict, "Enough")
			}
		})
		content := &io.LimitedReader{R: rand.Reader, N: 100 << 20}
		require.ErrorContains(t, s.Upload(t.Context(), "/data", content, size), "Enough")
		require.Positive(t, content.N, "a failed upload stops reading")

		var largest int64
		for _, length := range seen(s, func(r *http.Request) int64 { return r.ContentLength }) {
			largest = max(largest, length)
		}
		require.InDelta(t, size, largest*maxParts, maxParts)
		require.GreaterOrEqual(t, largest*maxParts, int64(size))
	}
}

func TestMissingBucketIsNotAnAbsentObject(t *testing.T) {
	for bucketURL, code := range map[string]string{s3URL: "NoSuchBucket", azureURL: "ContainerNotFound", googleURL: ""} {
		s := startStandIn(t, bucketURL, func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusNotFound, code)
		})
		_, listing := s.List(t.Context(), "/content")
		for _, err := range []error{listing, s.Put(t.Context(), "/format", nil)} {
			require.ErrorContains(t, err, strings.TrimSpace("answered 404 "+code))
			require.NotErrorIs(t, err, ErrAbsent)
			require.NotContains(t, err.Error(), "\n")
		}
	}
}

func TestBusyStoreIsAskedAgain(t *testing.T) {
	for _, bucketURL := range []string{s3URL, azureURL, googleURL} {
		busy := false
		s := startStandIn(t, bucketURL, func(w http.ResponseWriter, _ *http.Request) {
			busy = !busy
			if busy {
				refuse(w, http.StatusServiceUnavailable, "SlowDown")
			} else {
				_, _ = io.WriteString(w, "content")
			}
		})
		content, err := s.Get(t.Context(), "/format")
		require.NoError(t, err, bucketURL)
		require.Equal(t, "content", string(content))
	}
}

func TestGoogleLoginUsesThePodsIdentityAndKeepsItsToken(t *testing.T) {
	var issued atomic.Int64
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"access_token": "token-%d", "expires_in": 3600, "token_type": "Bearer"}`, issued.Add(1))
	}))
	defer metadata.Close()
	t.Setenv("GCE_METADATA_HOST", metadata.Listener.Addr().String())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("HOME", t.TempDir())

	store := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Got", r.Header.Get("Authorization"))
	}))
	defer store.Close()
	client := &http.Client{Transport: &googleLogin{next: store.Client().Transport}}

	for range 2 {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, store.URL, nil)
		require.NoError(t, err)
		resp, err := client.Do(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, "Bearer token-1", resp.Header.Get("Got"))
	}
}
