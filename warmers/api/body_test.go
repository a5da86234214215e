package api

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

func post(body string) (*httptest.ResponseRecorder, *http.Request, *strings.Reader) {
	unread := strings.NewReader(body)
	return httptest.NewRecorder(), httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/", unread), unread
}

func TestLargeBodiesTakeTurnsAndSmallOnesPass(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		queue := newBodyQueue()
		large := strings.Repeat("a", 2*smallBodySize)
		release := make(chan struct{})
		go func() {
			w, r, _ := post(large)
			_ = queue.withBody(w, r, func([]byte) error {
				<-release
				return nil
			})
		}()
		synctest.Wait()

		var parsed string
		parse := func(body []byte) error {
			parsed = string(body)
			return nil
		}
		w, r, _ := post("small")
		require.NoError(t, queue.withBody(w, r, parse))
		require.Equal(t, "small", parsed)

		w, r, unread := post(large)
		require.ErrorContains(t, queue.withBody(w, r, parse), "busy")
		require.NotEmpty(t, w.Header().Get("Retry-After"))
		require.Equal(t, smallBodySize-1, unread.Len(), "a waiting body is not held in memory")

		close(release)
		w, r, _ = post(large)
		require.NoError(t, queue.withBody(w, r, parse))
		require.Equal(t, large, parsed)
	})
}

func TestWarningsOfABodyAreCapped(t *testing.T) {
	body := "a.test/app:1\n" + strings.Repeat("app:$TAG\n", 1005)
	_, r, _ := post(body)
	_, list, err := parseRequest(r, []byte(body))
	require.NoError(t, err)
	require.Len(t, list.Warnings, 1001)
	require.Equal(t, "and 5 more warnings", list.Warnings[1000].Message)
}

func TestLongYAMLRequestKeepsItsOptions(t *testing.T) {
	const count = 20_000
	body := "images:\n" + strings.Repeat("- a.test:5000/app:1 # one, of many\n", count) + "refresh: 1h\n"
	request, err := decodeRequest([]byte(body))
	require.NoError(t, err)
	require.Len(t, request.Images, count)
	require.Equal(t, "1h", request.Refresh)
}

func TestRequestAsPeopleTypeItKeepsItsOptions(t *testing.T) {
	want := Request{Images: []string{"a.test/app:1"}, PrePull: true, NodeSelector: map[string]string{"pool": "gpu"}}
	for name, body := range map[string]string{
		"a comma after the last field": `{"images": ["a.test/app:1"], "prePull": true, "nodeSelector": {"pool": "gpu"},}`,
		"a comma after the last image": `{"images":["a.test/app:1",],"prePull":true,"nodeSelector":{"pool":"gpu"}}`,
		"single quotes":                `{'images': ['a.test/app:1'], 'prePull': true, 'nodeSelector': {'pool': 'gpu'}}`,
		"a space before the colon":     "images : [a.test/app:1]\nprePull : true\nnodeSelector : {pool: gpu}\n",
		"tabs and CRLF": "{\r\n\t\"images\": [\"a.test/app:1\"],\r\n\t\"prePull\": true,\r\n" +
			"\t\"nodeSelector\": {\"pool\": \"gpu\"},\r\n}\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			_, r, _ := post(body)
			request, _, err := parseRequest(r, []byte(body))
			require.NoError(t, err)
			require.Equal(t, want, request)
		})
	}
}
