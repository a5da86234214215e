package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/larder/larder/internal/setting"
)

// maxRedisConnections bounds the counts in a URL. The library reserves memory for a whole pool, and panics at a huge one.
const maxRedisConnections = 10_000

// The options of a URL that take effect.
var (
	// serverOptions say where Redis is, how to verify it and how to log in. They are applied elsewhere.
	serverOptions = []string{
		"addr", "db", "master_name", "tls_verify_node_host",
		"username", "password", "auth_empty_password", "sentinel_auth_empty_password",
	}
	poolCountOptions = []string{"pool_size", "min_idle_conns", "max_idle_conns", "max_concurrent_dials"}
	poolReuseOptions = []string{
		"pool_fifo", "conn_max_idle_time", "idle_timeout",
		"conn_max_lifetime", "max_conn_age", "conn_max_lifetime_jitter", "conn_max_lifetime_reap_interval",
	}
)

// ignoredOptions are names, with spaces between them, that are ignored for one reason.
type ignoredOptions struct{ names, reason string }

// ignoredRedisOptions are those that the library accepts in a URL and Larder does not apply.
func ignoredRedisOptions() []ignoredOptions {
	return []ignoredOptions{
		{
			names:  "dial_timeout read_timeout write_timeout pool_timeout context_timeout_enabled",
			reason: fmt.Sprintf("Larder sets its own deadlines: %v for a pull and %v for an edit", pullTimeout, editTimeout),
		},
		{
			names: "max_retries min_retry_backoff max_retry_backoff dialer_retries dialer_retry_timeout " +
				"max_redirects failing_timeout_seconds",
			reason: "Larder sets its own retries, to fit its deadlines",
		},
		{
			names:  "skip_verify",
			reason: "certificates are always verified; name a private CA with " + setting.Name("--redis-ca"),
		},
		{
			names:  "protocol unstable_resp3",
			reason: "Larder speaks RESP2 to Redis",
		},
		{
			names: "read_only replica_only use_disconnected_replicas " +
				"route_randomly route_by_latency route_by_latency_tolerance",
			reason: "leases and lists must be read from the master",
		},
		{
			names:  "max_active_conns",
			reason: "a call over this limit would count as an outage; use pool_size",
		},
		{
			names:  "disable_identity disableIdentity identity_suffix identitySuffix",
			reason: "Larder does not send the library's name; use client_name",
		},
		{
			names: "read_buffer_size write_buffer_size pipeline_read_buffer_size pipeline_write_buffer_size " +
				"pipeline_pool_size pipeline_min_idle_conns",
			reason: "Larder's commands are small, and need no tuning of buffers or pipelines",
		},
	}
}

// whyIgnored returns "" for a name that is not among ignoredRedisOptions.
func whyIgnored(name string) string {
	for _, group := range ignoredRedisOptions() {
		if slices.Contains(strings.Fields(group.names), name) {
			return group.reason
		}
	}
	return ""
}

func isRedisOption(name string) bool {
	applied := slices.Concat(serverOptions, poolCountOptions, poolReuseOptions, []string{"client_name"})
	return slices.Contains(applied, name) || whyIgnored(name) != ""
}

// warnIgnored logs no value, since a password with a character that was not escaped can end up in any.
func warnIgnored(log *slog.Logger, option, reason string) {
	log.Warn("an option of "+setting.Name("--redis-url")+" is ignored", "option", option, "reason", reason)
}

// applyURLOptions takes the options of a URL that the library has accepted. It applies each, or warns that it does not.
func applyURLOptions(options *redis.UniversalOptions, u *url.URL, log *slog.Logger) error {
	warnOfUnreadableOptions(u, log)
	database := strings.Trim(u.Path, "/")
	if options.IsClusterMode && database != "" && database != "0" {
		warnIgnored(log, "db", "a cluster has only database 0; keep fleets apart with "+setting.Name("--redis-prefix"))
	}

	query := u.Query()
	pool := url.Values{}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value := lastValue(query, name)
		switch {
		case slices.Contains(serverOptions, name):
			continue
		case name == "client_name":
			options.OnConnect = nameConnection(value, log)
		case slices.Contains(poolCountOptions, name) && !isConnectionCount(value):
			warnIgnored(log, name, fmt.Sprintf("it must be from 0 to %d", maxRedisConnections))
		case slices.Contains(poolCountOptions, name), slices.Contains(poolReuseOptions, name):
			pool.Set(name, value)
		default:
			warnIgnored(log, name, cmp.Or(whyIgnored(name), "Larder does not use it"))
		}
	}
	return applyPoolOptions(options, pool)
}

// lastValue follows the library, in which the last of a repeated option counts.
func lastValue(query url.Values, name string) string {
	values := query[name]
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// warnOfUnreadableOptions reports the pairs that [url.URL.Query] drops.
func warnOfUnreadableOptions(u *url.URL, log *slog.Logger) {
	for i, pair := range strings.Split(u.RawQuery, "&") {
		if _, err := url.ParseQuery(pair); err == nil {
			continue
		}
		name, _, _ := strings.Cut(pair, "=")
		if !isRedisOption(name) { // It may be the rest of a password that has an ampersand.
			name = fmt.Sprint("number ", i+1)
		}
		warnIgnored(log, name, "it cannot be read; separate options with &, and write ; as %3B and % as %25")
	}
}

func isConnectionCount(value string) bool {
	count, err := strconv.Atoi(cmp.Or(value, "0"))
	return err == nil && count >= 0 && count <= maxRedisConnections
}

func applyPoolOptions(options *redis.UniversalOptions, pool url.Values) error {
	// These options mean the same in every layout, so the parser for a single server reads them for all.
	parsed, err := redis.ParseURL("redis://?" + pool.Encode())
	if err != nil {
		return err
	}
	options.PoolSize = parsed.PoolSize
	options.PoolFIFO = parsed.PoolFIFO
	options.MinIdleConns = parsed.MinIdleConns
	options.MaxIdleConns = parsed.MaxIdleConns
	options.MaxConcurrentDials = parsed.MaxConcurrentDials
	options.ConnMaxIdleTime = parsed.ConnMaxIdleTime
	options.ConnMaxLifetime = parsed.ConnMaxLifetime
	options.ConnMaxLifetimeJitter = parsed.ConnMaxLifetimeJitter
	options.ConnMaxLifetimeReapInterval = parsed.ConnMaxLifetimeReapInterval
	if options.PoolSize > 0 {
		options.PipelinePoolSize = -1 // Pipelines would have a second pool, beyond the size asked for.
	}
	return nil
}

// connectHook runs on each new connection, to a Sentinel too.
type connectHook = func(context.Context, *redis.Conn) error

// nameConnection stands in for the library's ClientName, which gives up a connection whose name is refused.
func nameConnection(name string, log *slog.Logger) connectHook {
	if name == "" {
		return nil
	}
	warn := sync.OnceFunc(func() {
		warnIgnored(log, "client_name", "a server refused it; it may have no spaces, and the user needs CLIENT SETNAME")
	})
	return func(ctx context.Context, conn *redis.Conn) error {
		err := conn.ClientSetName(ctx, name).Err()
		if !isRefusal(err) {
			return err
		}
		if !redis.HasErrorPrefix(err, "NOAUTH") { // The next command reports a missing password.
			warn()
		}
		return nil
	}
}

// isRefusal tells an error that a server answered from a failure of the connection.
func isRefusal(err error) bool {
	var answer redis.Error
	return errors.As(err, &answer)
}
