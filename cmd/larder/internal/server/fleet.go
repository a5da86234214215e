package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/peers"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/storage/shared"
)

const minKeyLength = 16

// fleetSettings make the server one of several replicas.
type fleetSettings struct {
	redis                           shared.RedisConfig
	objectStore, advertise, keyFile string
	objectStoreSize                 Size
}

func (f *fleetSettings) addFlags(flags *pflag.FlagSet) {
	f.objectStoreSize = 500 << 30
	flags.StringVar(&f.redis.URL, "redis-url", "", "`URL` of the Redis that makes several replicas one mirror")
	flags.StringVar(&f.redis.PasswordFile, "redis-password-file", "", "`file` with Redis's password")
	flags.StringVar(&f.redis.CAFile, "redis-ca", "", "CA `file` of a Redis with TLS")
	flags.StringVar(&f.redis.Prefix, "redis-prefix", "larder", "`name` that keeps this fleet apart from others in one Redis")
	flags.StringVar(&f.advertise, "advertise-url", "", "`URL` at which other replicas reach the admin listener (default: its address)")
	flags.StringVar(&f.keyFile, "cluster-key-file", "", "`file` with the key that replicas know each other by (default: one made through Redis)")
	flags.StringVar(&f.objectStore, "object-store", "", "`URL` of shared storage: s3://BUCKET[/PREFIX] or file:///FOLDER")
	flags.Var(&f.objectStoreSize, "object-store-max-size", "size limit of the object store")
}

// wireFleet returns nil for a server that runs alone.
func (s *Server) wireFleet(ctx context.Context, store *storage.Store, meter metric.Meter) (_ *peers.Fleet, err error) {
	f := s.settings.fleet
	if f.redis.URL == "" && f.objectStore == "" {
		return nil, nil
	}
	c := peers.Config{Store: store, BucketLimit: int64(f.objectStoreSize), Log: s.log, Meter: meter, TLS: s.settings.access.adminTLS.forPeers()}
	if c.Self, err = s.advertisedURL(); err != nil {
		return nil, err
	}
	if f.keyFile != "" {
		if c.Key, err = text.ReadSecret(f.keyFile); err != nil || len(c.Key) < minKeyLength {
			return nil, fmt.Errorf("--cluster-key-file: %w", cmp.Or(err, fmt.Errorf("the key needs at least %d characters", minKeyLength)))
		}
	}
	if f.objectStore != "" {
		if c.Bucket, err = shared.NewObjectStore(ctx, f.objectStore, s.log); err != nil {
			return nil, err
		}
	}
	if f.redis.URL != "" {
		if c.Redis, err = shared.NewRedis(f.redis, s.log); err != nil {
			return nil, err
		}
		s.closers = append(s.closers, c.Redis.Close)
		s.log.Info("running as a replica", "advertise-url", c.Self)
	}
	fleet, err := peers.New(ctx, c)
	if err == nil {
		s.onClose(fleet.Close)
	}
	return fleet, err
}

func (s *Server) advertisedURL() (string, error) {
	if given := strings.TrimSuffix(s.settings.fleet.advertise, "/"); given != "" {
		if _, valid := text.ParseBaseURL(given); !valid {
			return "", errors.New("--advertise-url must be http[s]://HOST[:PORT]")
		}
		return given, nil
	}
	address := *s.admin.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		own, _ := net.InterfaceAddrs() // With none, the message below says what to do.
		i := slices.IndexFunc(own, func(a net.Addr) bool { network, ok := a.(*net.IPNet); return ok && network.IP.IsGlobalUnicast() })
		if i < 0 {
			return "", errors.New("give --advertise-url: this machine has no address that another could reach")
		}
		address.IP = own[i].(*net.IPNet).IP
	}
	return s.settings.access.adminTLS.scheme() + address.String(), nil
}

// forPeers accepts a certificate that is valid for the peer's name, or that is
// this replica's own: replicas share one, and it cannot name their addresses.
func (t tlsSettings) forPeers() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		leaf, options := state.PeerCertificates[0], x509.VerifyOptions{DNSName: state.ServerName, Intermediates: x509.NewCertPool()}
		if own, err := tls.LoadX509KeyPair(t.cert, t.key); err == nil && bytes.Equal(own.Certificate[0], leaf.Raw) {
			return nil
		}
		if state.ServerName == "" {
			return errors.New("a replica that is reached by its address must have the same certificate as this one")
		}
		for _, c := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(c)
		}
		_, err := leaf.Verify(options)
		return err
	}}
}
