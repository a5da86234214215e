package text

import "net/url"

// ParseBaseURL parses http://HOST[:PORT] or https://HOST[:PORT], and reports whether s is that and no more.
func ParseBaseURL(s string) (*url.URL, bool) {
	u, err := url.Parse(s)
	if err != nil {
		return nil, false
	}
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	onlyHost := *u == url.URL{Scheme: u.Scheme, Host: u.Host}
	return u, isHTTP && u.Host != "" && onlyHost
}
