package main

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/loadtest/internal/node"
)

var (
	wrkSummary = regexp.MustCompile(`(?s)\s50%\s+(\S+).*\s99%\s+(\S+)\s+(\d+) requests in.*Requests/sec:\s+([\d.]+)`)
	wrkFailure = regexp.MustCompile(`Non-2xx|Socket errors`)
)

// load is one run of wrk.
type load struct {
	perSecond   float64
	median, p99 time.Duration
	// cpuSeconds is the server's processor time for one request.
	cpuSeconds float64
}

// wrk asks for one path for 3 s, with the headers and the query that containerd sends.
func (b bench) wrk(server *child.Server, path string, connections int) (load, error) {
	before, beforeErr := cpuSeconds(server.PID)
	out, err := exec.CommandContext(b.ctx, "wrk", "--threads=2", fmt.Sprint("--connections=", connections),
		"--duration=3s", "--timeout=10s", "--latency",
		"--header=Accept: "+node.Accept,
		"--header=Accept-Encoding: zstd;q=1.0, gzip;q=0.8, deflate;q=0.5",
		"--header=User-Agent: containerd/v2.2.10",
		urlOf(server, path)).CombinedOutput()
	after, afterErr := cpuSeconds(server.PID)

	summary := wrkSummary.FindStringSubmatch(string(out))
	err = errors.Join(beforeErr, err, afterErr)
	if err != nil || summary == nil || wrkFailure.Match(out) {
		return load{}, errors.Join(err, fmt.Errorf("wrk: %s", out))
	}

	var l load
	var requests float64
	var errs [4]error
	l.median, errs[0] = time.ParseDuration(summary[1])
	l.p99, errs[1] = time.ParseDuration(summary[2])
	requests, errs[2] = strconv.ParseFloat(summary[3], 64)
	l.perSecond, errs[3] = strconv.ParseFloat(summary[4], 64)
	l.cpuSeconds = (after - before) / requests
	return l, errors.Join(errs[:]...)
}
