package shared

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// redisDialTimeout is the library's default, which a dialer of our own has to repeat.
const redisDialTimeout = 5 * time.Second

// newRedisClient returns a client that, with TLS, can reach the servers that a cluster or a Sentinel announces.
// With ownHostOnly, each must have a certificate for the very address that is announced.
func newRedisClient(options *redis.UniversalOptions, ownHostOnly bool) redis.UniversalClient {
	if options.TLSConfig == nil || ownHostOnly {
		return redis.NewUniversalClient(options)
	}
	trust := newRedisTrust(options)
	switch {
	case options.IsClusterMode:
		// With a dialer of our own, the library would not reload the slots when a node cannot be dialled.
		cluster := options.Cluster()
		cluster.NewClient = trust.newNodeClient
		return redis.NewClusterClient(cluster)
	case options.MasterName != "":
		failover := options.Failover()
		failover.Dialer = trust.dial
		return redis.NewFailoverClient(failover)
	default:
		return redis.NewUniversalClient(options)
	}
}

// redisTrust decides which certificates a server may show. Servers usually announce IP addresses,
// while their certificate has only the name by which clients know the whole service.
type redisTrust struct {
	base     *tls.Config
	urlHosts []string
}

func newRedisTrust(options *redis.UniversalOptions) redisTrust {
	trust := redisTrust{base: options.TLSConfig}
	for _, address := range options.Addrs {
		trust.urlHosts = append(trust.urlHosts, hostOf(address))
	}
	return trust
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // The library has joined every address from a host and a port.
	return host
}

func (t redisTrust) newNodeClient(node *redis.Options) *redis.Client {
	node.TLSConfig = t.configFor(node.Addr)
	return redis.NewClient(node)
}

func (t redisTrust) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dial := redis.NewDialer(&redis.Options{DialTimeout: redisDialTimeout, TLSConfig: t.configFor(address)})
	return dial(ctx, network, address)
}

func (t redisTrust) configFor(address string) *tls.Config {
	host := hostOf(address)
	if net.ParseIP(host) == nil && slices.Contains(t.urlHosts, host) {
		return t.base // A name from the URL must be in the certificate itself.
	}
	config := t.base.Clone()
	// The built-in check takes one name only. VerifyConnection replaces it, and runs on every handshake.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := t.verify(host, state.PeerCertificates); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return config
}

// verify makes the checks of crypto/tls, for the dialled host or else a host of the URL.
// A client's handshake fails before this if the server shows no certificate.
func (t redisTrust) verify(host string, chain []*x509.Certificate) error {
	leaf := chain[0]
	options := x509.VerifyOptions{DNSName: host, Roots: t.base.RootCAs, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	for _, name := range t.urlHosts {
		if leaf.VerifyHostname(name) == nil {
			options.DNSName = name
		}
	}
	if options.DNSName == "" { // Verify would accept any name.
		return errors.New("the server was announced without a host")
	}
	_, err := leaf.Verify(options)
	return err
}
