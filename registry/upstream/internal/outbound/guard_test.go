package outbound

import (
	"net/netip"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

func mustURL(t *testing.T, s string) *url.URL {
	u, err := url.Parse(s)
	require.NoError(t, err)
	return u
}

func TestWhereAnUpstreamMayLead(t *testing.T) {
	outside := newGuard(mustURL(t, "https://registry.example.com"), false, prefixes("10.9.0.0/16"))
	inside := newGuard(mustURL(t, "https://harbor.example.com"), true, nil)
	require.NoError(t, inside.checkDial("harbor.example.com:443", netip.MustParseAddr("192.168.0.4")))
	for address, want := range map[string][2]bool{
		"203.0.113.7": {true, true}, "2001:db8::1": {true, true}, "10.9.1.1": {true, true},
		"10.0.0.1": {false, true}, "127.0.0.1": {false, true}, "::1": {false, true}, "fd12::1": {false, true},
		"100.64.0.1": {false, true}, "::ffff:10.0.0.1": {false, true}, "64:ff9b::a00:1": {false, true},
		"169.254.169.254": {}, "fe80::1%eth0": {}, "fd00:ec2::254": {}, "0.0.0.0": {}, "::": {}, "224.0.0.1": {},
	} {
		ip := netip.MustParseAddr(address)
		got := [2]bool{outside.checkDial("cdn:443", ip) == nil, inside.checkDial("cdn:443", ip) == nil}
		require.Equal(t, want, got, address)
	}
	require.Error(t, outside.checkDial("registry.example.com:443", netip.MustParseAddr("127.0.0.1")),
		"a name that the operator did not choose")
}

func TestNamesAreJudgedBehindAProxy(t *testing.T) {
	g := newGuard(mustURL(t, "https://registry.example.com"), true, prefixes("10.9.0.0/16"))
	for host, want := range map[string]bool{
		"cdn.example.net":          true,
		"10.9.0.1":                 true,
		"10.0.0.1":                 false,
		"[::1]":                    false,
		"LOCALHOST.":               false,
		"a.localhost":              false,
		"vault":                    false,
		"db.ns.svc":                false,
		"metadata.google.internal": false,
		"2130706433":               false,
		"0x7f.1":                   false,
	} {
		require.Equal(t, want, g.checkName(mustURL(t, "https://"+host)) == nil, host)
	}
}
