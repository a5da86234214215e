package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// Settings is the configuration of larder serve.
type Settings struct {
	UpstreamSettings
	access accessSettings
	logSettings
	fleet   fleetSettings
	cluster clusterSettings
	store   storage.Options

	Listen                string
	AdminListen           string
	WarmFiles             []string
	PinGrace              time.Duration
	Offline               bool
	MaxBlobResponses      uint
	DataDir               string
	AdminTokenFile        string
	NotificationTokenFile string
	Platforms             []string
	MaxSize               Size
	PrefetchLimit         Size
	ScrubInterval         time.Duration
	ScrubRate             Size
	DefaultUpstream       string
	TagTTL                time.Duration
	ProbeInterval         time.Duration
	DrainDelay            time.Duration
	DrainTimeout          time.Duration
	ClientStallTimeout    time.Duration
}

// AddFlags declares the settings, with their defaults.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	s.UpstreamSettings.AddFlags(flags)
	s.access.addFlags(flags)
	s.fleet.addFlags(flags)
	s.MaxSize = 20 << 30
	s.PrefetchLimit = 4 << 30
	s.ScrubRate = 8 << 20
	flags.StringVar(&s.Listen, "listen", "127.0.0.1:5000", "`address` of the pull API")
	flags.StringVar(&s.AdminListen, "admin-listen", "127.0.0.1:5001", "`address` of health, metrics and the admin API")
	flags.StringVar(&s.AdminTokenFile, "admin-token-file", "",
		"`file` with the bearer token of the admin API, which is otherwise open on loopback and off elsewhere")
	flags.StringVar(&s.NotificationTokenFile, "notification-token-file", "",
		"`file` with the token of registries' push notifications, which are otherwise off")
	AddPlatformFlag(flags, &s.Platforms)
	flags.StringSliceVar(&s.WarmFiles, "warm-file", nil,
		"`path` of a file or folder of warm lists, which is watched (repeatable)")
	flags.DurationVar(&s.PinGrace, "pin-grace", 24*time.Hour,
		"how long an image stays pinned after an edit drops it from a list")
	flags.BoolVar(&s.Offline, "offline", false, "contact no upstream, and serve only what is cached; anything else gets 502")
	flags.UintVar(&s.MaxBlobResponses, "max-blob-responses", 0,
		"above this many layers being sent at once, containerd is told to use the upstream; 0 for no limit")
	flags.StringVar(&s.DataDir, "data-dir", "", "`folder` of the cache (default: larder in the user's cache folder)")
	flags.Var(&s.MaxSize, "max-size", "most disk space that the data folder may use, at least 1MiB")
	flags.Var(&s.PrefetchLimit, "prefetch-limit",
		"when a client asks for a layer, prefetch up to this much of the same image; 0 turns prefetching off")
	flags.BoolVar(&s.store.RecoverRecords, "recover-records", false,
		"if records.db is damaged, rebuild it from its journal and backups instead of refusing to start")
	flags.DurationVar(&s.ScrubInterval, "scrub-interval", 7*24*time.Hour,
		"how often every cached file is verified against its digest; 0s for never")
	flags.Var(&s.ScrubRate, "scrub-rate", "bytes a second that this verification may read")
	flags.StringVar(&s.DefaultUpstream, "default-upstream", oci.DockerHub,
		"`name` of the upstream for pulls that name no registry, as Docker's do")
	flags.DurationVar(&s.TagTTL, "tag-ttl", 30*time.Second,
		"how long a tag's digest is served before the upstream is asked again; 0s asks at every pull")
	flags.DurationVar(&s.ProbeInterval, "upstream-probe-interval", 15*time.Second,
		"time between health probes of an idle upstream that was used in the last hour; 0s turns probes off")
	flags.DurationVar(&s.DrainDelay, "drain-delay", 0,
		"how long to accept new pulls after SIGTERM, so that a load balancer can react")
	flags.DurationVar(&s.DrainTimeout, "drain-timeout", 25*time.Second,
		"how long running pulls may take to finish after SIGTERM")
	flags.DurationVar(&s.ClientStallTimeout, "client-stall-timeout", 2*time.Minute,
		"timeout for a client that stops reading a response (Linux only); 0s for no limit")
	s.addLogFlags(flags)
	s.cluster.addFlags(flags)
}

// AddPlatformFlag declares --platform.
func AddPlatformFlag(flags *pflag.FlagSet, platforms *[]string) {
	flags.StringSliceVar(platforms, "platform", []string{"linux/amd64"},
		"`OS/ARCH` that images must have, or all (repeatable)")
}

func (s *Settings) complete() error {
	if err := cmp.Or(s.access.check(s.Listen), s.checkLogging(), s.cluster.check()); err != nil {
		return err
	}
	if _, err := oci.ParsePlatforms(s.Platforms); err != nil {
		return fmt.Errorf("--platform: %w", err)
	}
	if err := s.checkTokens(); err != nil {
		return err
	}
	switch {
	case min(s.TagTTL, s.PinGrace, s.DrainDelay, s.DrainTimeout, s.ClientStallTimeout) < 0:
		return errors.New("--tag-ttl, --pin-grace, --drain-delay, --drain-timeout " +
			"and --client-stall-timeout cannot be negative")
	case s.ProbeInterval != 0 && s.ProbeInterval < time.Second:
		return errors.New("--upstream-probe-interval must be at least 1s, or 0s to turn probes off")
	case s.ScrubInterval < 0:
		return errors.New("--scrub-interval cannot be negative")
	case s.ScrubInterval > 0 && s.ScrubRate == 0:
		return errors.New("--scrub-rate must be above 0; --scrub-interval 0s turns the scrub off")
	case s.Listen == "" || s.AdminListen == "":
		return errors.New("--listen and --admin-listen need an address, such as 127.0.0.1:5000")
	case strings.HasPrefix(s.DataDir, "~"):
		return fmt.Errorf("--data-dir %s: only a shell expands ~; give the full path", s.DataDir)
	case s.DataDir != "":
		return nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return fmt.Errorf("give --data-dir, since there is no default: %w", err)
	}
	s.DataDir = filepath.Join(cache, "larder")
	return nil
}

func (s *Settings) checkTokens() (err error) {
	var admin string
	if s.AdminTokenFile != "" {
		admin, err = text.ReadSecret(s.AdminTokenFile)
		if err != nil {
			return fmt.Errorf("--admin-token-file: %w", err)
		}
	}
	if s.NotificationTokenFile == "" {
		return nil
	}
	notification, err := text.ReadSecret(s.NotificationTokenFile)
	if err != nil {
		return fmt.Errorf("--notification-token-file: %w", err)
	}
	if notification == admin {
		return errors.New("the notification token must differ from the admin token, since a registry holds it")
	}
	return nil
}

// UpstreamSettings holds the settings of upstreams, which several commands share.
type UpstreamSettings struct {
	Sections

	pairs        []string // NAME[=URL]
	networks     []string
	noBuiltIn    bool
	dockerConfig string
	stallTimeout time.Duration
}

// AddNameFlags declares the settings that decide which upstreams there are.
func (s *UpstreamSettings) AddNameFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.pairs, "upstream", nil,
		"allow an upstream, as `NAME[=URL]`; NAME may have * wildcards (repeatable)")
	flags.BoolVar(&s.noBuiltIn, "no-built-in-upstreams", false,
		"allow only the upstreams that you name, and not the well-known public registries")
}

// AddFlags declares all the settings.
func (s *UpstreamSettings) AddFlags(flags *pflag.FlagSet) {
	s.AddNameFlags(flags)
	flags.StringSliceVar(&s.networks, "allow-network", nil,
		"private `CIDR` range that public upstreams may resolve or redirect to (repeatable)")
	flags.StringVar(&s.dockerConfig, "docker-config", "", "Docker config `file` with credentials for upstreams")
	flags.DurationVar(&s.stallTimeout, "stall-timeout", upstream.DefaultStallTimeout,
		"timeout for an upstream that sends nothing, after which the request is retried; 0s means the default")
}

// Config merges the flags into the file's upstreams, and checks the result.
func (s *UpstreamSettings) Config() (upstream.Config, error) {
	c := upstream.Config{
		Upstreams:    slices.Clone(s.upstreams),
		Credentials:  s.credentials,
		NoBuiltIn:    s.noBuiltIn,
		DockerConfig: s.dockerConfig,
		StallTimeout: s.stallTimeout,
		UserAgent:    "larder/" + Version(),
	}
	if s.stallTimeout < 0 {
		return c, errors.New("--stall-timeout cannot be negative")
	}
	for _, pair := range s.pairs {
		name, url, hasURL := strings.Cut(strings.TrimSpace(pair), "=")
		if hasURL && url == "" {
			return c, fmt.Errorf("--upstream %s has no URL after the =", pair)
		}
		i := slices.IndexFunc(c.Upstreams, func(u upstream.Upstream) bool {
			return oci.CanonicalHost(u.Name) == oci.CanonicalHost(name)
		})
		if i < 0 {
			i = len(c.Upstreams)
			c.Upstreams = append(c.Upstreams, upstream.Upstream{Name: name})
		}
		if hasURL {
			c.Upstreams[i].URL = url
			c.Upstreams[i].URLs = nil
		}
		if err := c.Upstreams[i].Validate(); err != nil {
			return c, err
		}
	}
	for _, network := range s.networks {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(network))
		if err != nil {
			return c, fmt.Errorf("--allow-network %q is not a range such as 10.0.0.0/16", network)
		}
		c.AllowNetworks = append(c.AllowNetworks, prefix)
	}
	return c, nil
}

// Size is a number of bytes as a flag: 20GiB, 20Gi or 500MB.
type Size int64

// Set implements [pflag.Value].
func (s *Size) Set(value string) error {
	n, err := text.ParseSize(value)
	*s = Size(n)
	return err
}

func (s Size) String() string { return strings.ReplaceAll(humanize.IBytes(uint64(s)), " ", "") }

// Type implements [pflag.Value].
func (Size) Type() string { return "size" }
