package calls

import (
	"context"
	"errors"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// notes is a membership that keeps what it is told.
type notes struct {
	key     string
	results []error
}

func (n *notes) Secret() []byte               { return []byte(n.key) }
func (n *notes) NoteCall(_ string, err error) { n.results = append(n.results, err) }

func TestOnlyAFailureToTalkCountsAgainstAPeer(t *testing.T) {
	peer := New(&notes{key: "key"}, nil)
	Answer(peer, "double", func(_ context.Context, n int) (int, error) {
		if n < 0 {
			return 0, errors.New("negative")
		}
		return 2 * n, nil
	})
	server := httptest.NewServer(peer)
	defer server.Close()
	members := &notes{key: "key"}
	self := New(members, nil)
	defer self.Close()

	_, err := self.Ask(t.Context(), server.URL, "double", time.Minute, []byte("-1"))
	require.ErrorContains(t, err, "negative")
	_, err = self.Ask(t.Context(), server.URL, "triple", time.Minute, []byte("1"))
	require.ErrorIs(t, err, ErrUnknown)
	require.Empty(t, members.results)

	reply, err := self.Ask(t.Context(), server.URL, "double", time.Minute, []byte("2"))
	require.NoError(t, err)
	require.Equal(t, "4", string(reply))

	members.key = "another key"
	_, err = self.Ask(t.Context(), server.URL, "double", time.Minute, []byte("2"))
	require.ErrorIs(t, err, errRejected)
	require.Equal(t, []error{nil, err}, members.results)
}
