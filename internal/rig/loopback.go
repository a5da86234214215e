package rig

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Loopback opens listeners whose ports stay reserved until the test ends.
//
// The kernel gives a closed listener's port to the next program that asks for a free one. A test
// that has stopped a server would then be answered by another test's, or could not start it again.
type Loopback struct{ T testing.TB }

// Listen reserves a free port with one connection to it. While that is open, the kernel
// hands the port to nobody, but it still lets a listener that names the port have it.
func (l Loopback) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, network, address)
	if err != nil || !strings.HasSuffix(address, ":0") {
		return listener, err
	}
	dialled, err := new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	accepted, err := listener.Accept()
	if err != nil {
		return nil, errors.Join(err, dialled.Close(), listener.Close())
	}
	l.T.Cleanup(func() {
		_ = dialled.Close()
		_ = accepted.Close()
	})
	return listener, nil
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := Loopback{T: t}.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

// ReservedAddress returns a loopback address for a server that the test will stop.
func ReservedAddress(t testing.TB) string {
	t.Helper()
	listener := listen(t)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

// ReservedServer returns an unstarted server that the test will stop.
func ReservedServer(t testing.TB, handler http.Handler) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	require.NoError(t, server.Listener.Close())
	server.Listener = listen(t)
	return server
}
