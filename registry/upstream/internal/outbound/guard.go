package outbound

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/larder/larder/internal/setting"
)

// reach classifies an address by who may contact it.
type reach int

const (
	public   reach = iota
	private        // loopback and private ranges
	reserved       // link-local, cloud metadata and other addresses that hold no registry
)

var (
	privateRanges  = prefixes("100.64.0.0/10", "198.18.0.0/15")
	reservedRanges = prefixes(
		"0.0.0.0/8", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24", "fd00:ec2::/64", "::/96",
	)
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	// Resolvers read 127.1 and 0x7f000001 as addresses. No host name ends in a number.
	numericHost = regexp.MustCompile(`(^|\.)(0x[0-9a-f]*|[0-9]+)$`)
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, s := range texts {
		list = append(list, netip.MustParsePrefix(s))
	}
	return list
}

func within(ranges []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// plain strips the wrappings that could disguise an address.
func plain(ip netip.Addr) netip.Addr {
	ip = ip.WithZone("").Unmap()
	if nat64.Contains(ip) {
		bytes := ip.As16()
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return ip
}

func reachOf(ip netip.Addr) reach {
	ip = plain(ip)
	switch {
	case ip.IsLoopback():
		return private
	case !ip.IsGlobalUnicast() || within(reservedRanges, ip):
		return reserved
	case ip.IsPrivate() || within(privateRanges, ip):
		return private
	}
	return public
}

// reachOfName judges a host without resolving it.
func reachOfName(host string) reach {
	if ip, err := netip.ParseAddr(host); err == nil {
		return reachOf(ip)
	}
	host = "." + strings.TrimSuffix(strings.ToLower(host), ".")
	switch {
	case numericHost.MatchString(host) || host == ".metadata.google.internal":
		return reserved
	case strings.Count(host, ".") == 1,
		slices.Contains([]string{".localhost", ".internal", ".local", ".svc"}, host[strings.LastIndexByte(host, '.'):]):
		return private
	}
	return public
}

// guard decides where one upstream's redirects and token realms may lead.
type guard struct {
	home    string // HOST:PORT of a trusted upstream, which may be private
	allowed []netip.Prefix
	inside  atomic.Bool // set if home has a private address
}

func newGuard(api *url.URL, trusted bool, allowed []netip.Prefix) *guard {
	g := &guard{allowed: allowed}
	if trusted {
		g.home = hostPort(api)
		g.inside.Store(reachOfName(api.Hostname()) == private)
	}
	return g
}

func hostPort(u *url.URL) string {
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port))
}

// refusedError is a guard's refusal, which no retry will change.
type refusedError struct{ error }

// Refused reports whether err is a refusal to contact an address.
func Refused(err error) bool {
	_, refused := errors.AsType[refusedError](err)
	return refused
}

// checkDial judges the address that target, a HOST:PORT, resolved to.
func (g *guard) checkDial(target string, ip netip.Addr) error {
	if target == g.home && reachOf(ip) != reserved {
		g.inside.Store(reachOf(ip) == private)
		return nil
	}
	if within(g.allowed, plain(ip)) {
		return nil
	}
	return g.check(fmt.Sprintf("%s (%s)", target, ip), reachOf(ip))
}

// checkName judges a URL that a proxy will resolve.
func (g *guard) checkName(u *url.URL) error {
	if hostPort(u) == g.home && reachOfName(u.Hostname()) != reserved {
		return nil
	}
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil && within(g.allowed, plain(ip)) {
		return nil
	}
	return g.check(u.Host, reachOfName(u.Hostname()))
}

func (g *guard) check(what string, r reach) error {
	if r == public || r == private && g.inside.Load() {
		return nil
	}
	return refusedError{
		fmt.Errorf("refused to contact %s, which is not a public address; %s can allow its range",
			what, setting.Name("--allow-network")),
	}
}
