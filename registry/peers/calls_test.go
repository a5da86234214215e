package peers_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/rig"
	"github.com/larder/larder/registry/peers"
)

const clusterKey = "the cluster key of this test"

var upperCall = peers.Call[string, string]("upper")

func answerUpper(r *replica) {
	peers.Answer(r.Fleet, upperCall, func(_ context.Context, question string) (string, error) {
		if question == "" {
			return "", errors.New("nothing was asked")
		}
		return strings.ToUpper(question), nil
	})
}

// signature spells out the wire format, which released replicas rely on.
func signature(key string, parts ...string) string {
	mac := hmac.New(sha256.New, []byte(key))
	_, _ = fmt.Fprintf(mac, "%q", parts)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

func TestCallsCarryRepliesAndRefusals(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})
	answerUpper(b)

	require.Equal(t, map[string]string{b.Self: "HELLO"}, upperCall.AskAll(t.Context(), a.Fleet, longTimeout, "hello"))

	_, err := upperCall.Ask(t.Context(), a.Fleet, b.Self, longTimeout, "")
	require.ErrorContains(t, err, "nothing was asked")
	require.Equal(t, []string{b.Self}, a.Answering())
}

func TestReplicaThatLacksACallIsNotFailing(t *testing.T) {
	c := newCluster(t)
	a, b := c.pair(options{})

	_, err := upperCall.Ask(t.Context(), a.Fleet, b.Self, longTimeout, "hello")

	require.ErrorIs(t, err, peers.ErrUnknownCall)
	require.Equal(t, []string{b.Self}, a.Answering())
	require.NotContains(t, a.logs.String(), "a replica cannot be used")
}

func TestOnlyAFreshRequestSignedWithTheKeyIsAnswered(t *testing.T) {
	r := newCluster(t).start(options{key: clusterKey})
	answerUpper(r)
	client := rig.NewClient(t, r.Self)
	const route = "/peer/v1/upper"

	// The signature always covers the body "hello".
	type request struct {
		key, signedRoute, body string
		age                    time.Duration
	}
	send := func(q request) (reply *rig.Reply, signed string) {
		nonce := time.Now().Add(-q.age).UTC().Format(time.RFC3339) + " random"
		signed = signature(q.key, "request", http.MethodPost, q.signedRoute, nonce, `"hello"`)
		reply = client.Open(http.MethodPost, route, q.body, "Larder-Nonce", nonce, "Larder-Signature", signed)
		return reply.Finish(), signed
	}

	reply, signed := send(request{key: clusterKey, signedRoute: route, body: `"hello"`})
	require.Equal(t, `"HELLO"`, string(reply.Body))
	require.Equal(t, signature(clusterKey, "answer", signed, `"HELLO"`), reply.Header.Get("Larder-Signature"))

	for name, q := range map[string]request{
		"wrong key":     {key: "another key", signedRoute: route, body: `"hello"`},
		"changed route": {key: clusterKey, signedRoute: "/peer/v1/ping", body: `"hello"`},
		"changed body":  {key: clusterKey, signedRoute: route, body: `"other"`},
		"stale nonce":   {key: clusterKey, signedRoute: route, body: `"hello"`, age: 10 * time.Minute},
		"future nonce":  {key: clusterKey, signedRoute: route, body: `"hello"`, age: -10 * time.Minute},
	} {
		reply, _ := send(q)
		require.Equal(t, http.StatusUnauthorized, reply.Status, name)
	}
}

func TestOnlyAnAnswerSignedForItsRequestIsBelieved(t *testing.T) {
	r := newCluster(t).start(options{key: clusterKey})
	ask := func(sign func(request string) string) (string, error) {
		peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Larder-Signature", sign(req.Header.Get("Larder-Signature")))
			_, _ = w.Write([]byte(`"HELLO"`))
		}))
		defer peer.Close()
		return upperCall.Ask(t.Context(), r.Fleet, peer.URL, longTimeout, "hello")
	}

	reply, err := ask(func(request string) string { return signature(clusterKey, "answer", request, `"HELLO"`) })
	require.NoError(t, err)
	require.Equal(t, "HELLO", reply)

	for name, sign := range map[string]func(string) string{
		"wrong key":     func(request string) string { return signature("another key", "answer", request, `"HELLO"`) },
		"changed body":  func(request string) string { return signature(clusterKey, "answer", request, `"OTHER"`) },
		"other request": func(string) string { return signature(clusterKey, "answer", "other", `"HELLO"`) },
	} {
		_, err := ask(sign)
		require.ErrorContains(t, err, "not signed", name)
	}
}

func TestReplicaWithAnotherKeyIsNotUsed(t *testing.T) {
	c := newCluster(t)
	a := c.start(options{key: clusterKey})
	b := c.start(options{key: "another key"})
	c.meet(a, b)
	answerUpper(b)

	_, err := upperCall.Ask(t.Context(), a.Fleet, b.Self, longTimeout, "hello")

	require.ErrorContains(t, err, "another cluster key")
	require.Empty(t, a.Answering())
}
