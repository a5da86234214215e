package shared

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder/larder/internal/text"
)

// RedisConfig says where Redis is.
type RedisConfig struct {
	URL, PasswordFile, CAFile string
	// Prefix keeps apart the fleets that share one Redis.
	Prefix string
}

func (c RedisConfig) clientOptions(log *slog.Logger) (*redis.UniversalOptions, error) {
	options, err := parseRedisURL(c.URL, log)
	if err != nil {
		return nil, fmt.Errorf("--redis-url: %w", err)
	}
	if c.PasswordFile != "" {
		options.Password, err = text.ReadSecret(c.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("--redis-password-file: %w", err)
		}
		if options.MasterName != "" && options.SentinelPassword == "" {
			options.OnConnect = loginOnDemand(options.SentinelUsername, options.Password, options.OnConnect)
		}
	}
	if c.CAFile != "" {
		if options.TLSConfig == nil {
			return nil, errors.New("--redis-ca needs a --redis-url that starts with rediss")
		}
		options.TLSConfig.RootCAs, err = text.ReadCertPool(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--redis-ca %w", err)
		}
	}

	options.ContextTimeoutEnabled = true
	options.Protocol = 2
	options.DisableIdentity = true
	options.MaxRetries = 1
	options.DialerRetries = 1
	return options, nil
}

// verifiesNodeHost reads tls_verify_node_host, for which the library's options have no field.
func (c RedisConfig) verifiesNodeHost() bool {
	u, err := url.Parse(c.URL)
	if err != nil {
		return false
	}
	value := lastValue(u.Query(), "tls_verify_node_host")
	return value == "true" || value == "1"
}

// loginOnDemand gives the password to a Sentinel that asks for one, and then runs next, if there is one.
// The library would give it to every Sentinel, and one that needs no password may refuse it.
func loginOnDemand(user, password string, next connectHook) connectHook {
	return func(ctx context.Context, conn *redis.Conn) error {
		err := conn.Ping(ctx).Err()
		switch {
		case redis.HasErrorPrefix(err, "NOAUTH") && user == "":
			err = conn.Auth(ctx, password).Err()
		case redis.HasErrorPrefix(err, "NOAUTH"):
			err = conn.AuthACL(ctx, user, password).Err()
		case isRefusal(err):
			err = nil // No password is needed, though PING may be forbidden or renamed.
		}
		if err != nil || next == nil {
			return err
		}
		return next(ctx, conn)
	}
}

func parseRedisURL(raw string, log *slog.Logger) (*redis.UniversalOptions, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" { // The parser's error would quote the password.
		return nil, errors.New("it must look like redis[s][+sentinel|+cluster]://[USER:PASSWORD@]HOST[:PORT][/DB]")
	}
	options, err := parseRedisServers(*u)
	if err != nil && strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		// The login may have ended early, and the library's error would then quote the rest of the password.
		return nil, errors.New("it has a bad path or option, or a password with a /, ? or # that is not percent-encoded")
	}
	if err != nil {
		return nil, err
	}
	if err := applyURLOptions(options, u, log); err != nil {
		return nil, err
	}
	return options, nil
}

// parseRedisServers has the library check the whole URL, and keeps where the servers are and how to log in.
func parseRedisServers(u url.URL) (*redis.UniversalOptions, error) {
	var options redis.UniversalOptions
	var secure *tls.Config
	scheme, layout, _ := strings.Cut(u.Scheme, "+")
	u.Scheme = scheme
	switch layout {
	case "":
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, err
		}
		options = redis.UniversalOptions{
			Addrs:             []string{o.Addr},
			DB:                o.DB,
			Username:          o.Username,
			Password:          o.Password,
			AuthEmptyPassword: o.AuthEmptyPassword,
		}
		secure = o.TLSConfig
	case "cluster":
		o, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		options = redis.UniversalOptions{
			Addrs:             o.Addrs,
			Username:          o.Username,
			Password:          o.Password,
			AuthEmptyPassword: o.AuthEmptyPassword,
			IsClusterMode:     true,
		}
		secure = o.TLSConfig
	case "sentinel":
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil || o.MasterName == "" {
			return nil, cmp.Or(err, errors.New("a Sentinel URL needs ?master_name=NAME"))
		}
		options = redis.UniversalOptions{
			Addrs:                     o.SentinelAddrs,
			MasterName:                o.MasterName,
			DB:                        o.DB,
			Username:                  o.Username,
			Password:                  o.Password,
			AuthEmptyPassword:         o.AuthEmptyPassword,
			SentinelUsername:          o.SentinelUsername,
			SentinelPassword:          o.SentinelPassword,
			SentinelAuthEmptyPassword: o.SentinelAuthEmptyPassword,
		}
		secure = o.TLSConfig
	default:
		return nil, fmt.Errorf("%q is neither sentinel nor cluster", layout)
	}
	if secure != nil {
		options.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12} // With no name, each server is held to its own.
	}
	return &options, nil
}
