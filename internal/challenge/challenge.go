// Package challenge reads WWW-Authenticate headers.
package challenge

import (
	"regexp"
	"strings"
)

// Challenge is what a WWW-Authenticate header asks for. The zero value asks nothing.
type Challenge struct {
	Scheme                string // "basic" or "bearer"
	Realm, Service, Scope string
}

var (
	// A word alone is a scheme; with "=" it is a parameter. Quoted values may hold commas.
	challengePart = regexp.MustCompile(`([\w.-]+)(?:\s*(=)\s*(?:"((?:[^"\\]|\\.)*)"|([^,\s]*)))?`)
	escaped       = regexp.MustCompile(`\\(.)`)
)

// Parse picks Bearer if it is offered, and otherwise Basic.
func Parse(headers []string) Challenge {
	var c Challenge
	var scheme string
	for _, part := range challengePart.FindAllStringSubmatch(strings.Join(headers, ", "), 64) {
		name := strings.ToLower(part[1])
		value := escaped.ReplaceAllString(part[3], "$1") + part[4]
		switch {
		case part[2] == "":
			if c.Scheme == "bearer" {
				return c
			}
			scheme = name
			if scheme == "bearer" || scheme == "basic" {
				c.Scheme = scheme
			}
		case scheme != "bearer":
		case name == "realm":
			c.Realm = value
		case name == "service":
			c.Service = value
		case name == "scope":
			c.Scope = value
		}
	}
	return c
}
