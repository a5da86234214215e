package server

import (
	"context"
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
	redis           shared.RedisConfig
	objectStore     string
	advertise       string
	keyFile         string
	objectStoreSize Size
}

func (f *fleetSettings) addFlags(flags *pflag.FlagSet) {
	f.objectStoreSize = 500 << 30
	flags.StringVar(&f.redis.URL, "redis-url", "", "`URL` of the Redis that makes several replicas one mirror")
	flags.StringVar(&f.redis.PasswordFile, "redis-password-file", "", "`file` with Redis's password")
	flags.StringVar(&f.redis.CAFile, "redis-ca", "", "CA `file` of a Redis with TLS")
	flags.StringVar(&f.redis.Prefix, "redis-prefix", "larder",
		"`name` that starts every Redis key, so that several installs can share a Redis")
	flags.StringVar(&f.advertise, "advertise-url", "",
		"`URL` at which other replicas reach the admin listener (default: its address)")
	flags.StringVar(&f.keyFile, "cluster-key-file", "",
		"`file` with the key that replicas sign their requests with (default: one shared through Redis)")
	flags.StringVar(&f.objectStore, "object-store", "",
		"`URL` of shared storage: s3://BUCKET, gs://BUCKET, azblob://CONTAINER?account=NAME or file:///FOLDER")
	flags.Var(&f.objectStoreSize, "object-store-max-size", "size limit of the object store")
}

// wireFleet returns nil for a server that runs alone.
func (s *Server) wireFleet(ctx context.Context, store *storage.Store, meter metric.Meter) (_ *peers.Fleet, err error) {
	f := s.settings.fleet
	if f.redis.URL == "" && f.objectStore == "" {
		return nil, nil
	}
	c := peers.Config{
		Store:       store,
		BucketLimit: int64(f.objectStoreSize),
		Log:         s.log,
		Meter:       meter,
		TLS:         s.settings.access.adminTLS.forPeers(),
	}
	c.Self, err = s.advertisedURL()
	if err != nil {
		return nil, err
	}
	if f.keyFile != "" {
		c.Key, err = text.ReadSecret(f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--cluster-key-file: %w", err)
		}
		if len(c.Key) < minKeyLength {
			return nil, fmt.Errorf("--cluster-key-file: the key needs at least %d characters", minKeyLength)
		}
	}
	if f.objectStore != "" {
		c.Bucket, err = shared.NewObjectStore(ctx, f.objectStore, s.log)
		if err != nil {
			return nil, err
		}
	}
	if f.redis.URL != "" {
		c.Redis, err = shared.NewRedis(f.redis, s.log)
		if err != nil {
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
	given := strings.TrimSuffix(s.settings.fleet.advertise, "/")
	if given != "" {
		if _, valid := text.ParseBaseURL(given); !valid {
			return "", errors.New("--advertise-url must be http[s]://HOST[:PORT]")
		}
		return given, nil
	}
	address := *s.admin.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		own, _ := net.InterfaceAddrs() // With none, the message below says what to do.
		i := slices.IndexFunc(own, isGlobalUnicast)
		if i < 0 {
			return "", errors.New("give --advertise-url: this machine has no address that another could reach")
		}
		address.IP = own[i].(*net.IPNet).IP
	}
	return s.settings.access.adminTLS.scheme() + address.String(), nil
}

func isGlobalUnicast(a net.Addr) bool {
	network, ok := a.(*net.IPNet)
	return ok && network.IP.IsGlobalUnicast()
}
