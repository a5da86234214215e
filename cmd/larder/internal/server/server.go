// Package server turns settings into a running Larder: wiring, telemetry and shutdown.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry"
)

const traceFlushTimeout = 3 * time.Second

// Server is a Larder that has its data folder and its listeners.
type Server struct {
	settings Settings
	log      *slog.Logger
	pull     listener
	admin    listener
	others   []listener
	draining atomic.Bool
	closers  []func() error
}

type listener struct {
	net.Listener
	server *http.Server
}

// New opens the store and the listeners. It contacts no upstream. The caller must call Run.
func New(ctx context.Context, settings Settings, logs io.Writer) (*Server, error) {
	if err := settings.complete(); err != nil {
		return nil, err
	}
	s := &Server{settings: settings, log: settings.newLogger(logs)}
	if err := s.wire(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *Server) listen(
	ctx context.Context, flag, address string, secure tlsSettings, handler http.Handler,
) (listener, error) {
	tlsConfig, err := secure.config(s.reportReload)
	if err != nil {
		return listener{}, err
	}
	config := net.ListenConfig{Control: dropStalledClients(s.settings.ClientStallTimeout)}
	config.SetMultipathTCP(false) // It does not have that option.
	socket, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return listener{}, fmt.Errorf("%s: %w", flag, err)
	}
	s.onClose(func() { _ = socket.Close() }) // Serving closes it too.
	if tlsConfig != nil {
		socket = tls.NewListener(socket, tlsConfig)
	}
	return listener{Listener: socket, server: &http.Server{
		Handler:           handler,
		ConnContext:       registry.WithSocket,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}}, nil
}

func (s *Server) onClose(do func()) {
	s.closers = append(s.closers, func() error {
		do()
		return nil
	})
}

func (s *Server) close() (err error) {
	for _, do := range slices.Backward(s.closers) {
		err = errors.Join(err, do())
	}
	return err
}

// Log is the server's logger.
func (s *Server) Log() *slog.Logger { return s.log }

// PullAddress is where the pull API listens.
func (s *Server) PullAddress() string { return s.pull.Addr().String() }

// AdminAddress is where the admin API listens.
func (s *Server) AdminAddress() string { return s.admin.Addr().String() }

// Run serves until ctx ends, lets running pulls finish, and releases everything.
func (s *Server) Run(ctx context.Context) (err error) {
	s.log.Info("serving", "listen", s.PullAddress(), "admin", s.AdminAddress(),
		"data-dir", s.settings.DataDir, "max-size", s.settings.MaxSize, "version", Version())
	listeners := append([]listener{s.pull, s.admin}, s.others...)
	failed := make(chan error, len(listeners))
	for _, l := range listeners {
		background.Go(func() { failed <- l.server.Serve(l.Listener) })
	}
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	s.draining.Store(true)
	s.log.Info("draining", "delay", s.settings.DrainDelay, "timeout", s.settings.DrainTimeout)
	if err == nil {
		time.Sleep(s.settings.DrainDelay)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.settings.DrainTimeout)
	defer cancel()
	if s.pull.server.Shutdown(ctx) != nil {
		s.log.Warn("cutting off the pulls that are still running")
	}
	for _, l := range listeners {
		err = errors.Join(err, l.server.Close())
	}
	return errors.Join(err, s.close())
}
