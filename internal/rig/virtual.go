package rig

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/larder/larder/internal/virtualtime"
)

// InVirtualTime runs a test on a rig whose clock moves only when every goroutine
// waits. Minutes of timeouts then take no time, and a busy machine cannot trip
// them. A goroutine on a real socket never counts as waiting, so the rig's parts
// speak HTTP over pipes.
func InVirtualTime(t *testing.T, options Options, test func(*testing.T, *Rig)) {
	t.Helper()
	t.Parallel()
	virtualtime.Test(t, func(t *testing.T) {
		options.pipes = &pipes{listeners: map[string]*pipeListener{}}
		options.Upstream.Network = options.pipes
		test(t, New(t, options))
	})
}

// Dial connects to an address on the in-memory network of a rig in virtual time.
func (r *Rig) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return r.options.pipes.dial(ctx, network, address)
}

// pipes is a network in memory.
type pipes struct {
	mu        sync.Mutex
	lastPort  int
	listeners map[string]*pipeListener
}

// Listen takes a loopback address, in which port 0 stands for a free one.
func (p *pipes) Listen(_ context.Context, _, address string) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if host, anyPort := strings.CutSuffix(address, ":0"); anyPort {
		p.lastPort++
		address = fmt.Sprintf("%s:%d", host, 10000+p.lastPort)
	}
	listener := &pipeListener{address: pipeAddress(address), incoming: make(chan net.Conn)}
	listener.open, listener.close = context.WithCancel(context.Background())
	p.listeners[address] = listener
	return listener, nil
}

func (p *pipes) dial(ctx context.Context, _, address string) (net.Conn, error) {
	p.mu.Lock()
	listener := p.listeners[address]
	p.mu.Unlock()
	if listener == nil {
		return nil, syscall.ECONNREFUSED
	}
	client, server := net.Pipe()
	select {
	case listener.incoming <- server:
		return client, nil
	case <-listener.open.Done():
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type pipeListener struct {
	address  pipeAddress
	incoming chan net.Conn
	open     context.Context
	close    context.CancelFunc
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

func (l *pipeListener) Addr() net.Addr { return l.address }

type pipeAddress string

func (pipeAddress) Network() string  { return "pipe" }
func (a pipeAddress) String() string { return string(a) }
