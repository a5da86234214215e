// Package servers starts Redis, object stores and a registry, for tests that have a network namespace to themselves.
package servers

import (
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/larder/larder/internal/rig"
)

var lastPort atomic.Int32

// FreePort is below those that the kernel hands out, and nothing else is in this namespace.
func FreePort() string { return strconv.Itoa(2500 + int(lastPort.Add(1))) }

// AwaitPort waits until a port is open.
func AwaitPort(t testing.TB, ip, port string) {
	rig.Eventually(t, "port "+port+" is open", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", ip+":"+port)
		return err == nil && conn.Close() == nil
	})
}

// Redis starts one that keeps nothing on disk.
func Redis(t testing.TB, ip, port string, args ...string) *rig.Process {
	command := []string{"redis-server", "--bind", ip, "--port", port, "--save", "", "--dir", t.TempDir()}
	p := rig.Start(t, append(command, args...)...)
	rig.Eventually(t, "Redis is ready", func() bool { return strings.Contains(p.Output.String(), "Ready to accept") })
	return p
}

// S3 starts SeaweedFS, and returns the URL of an empty bucket and a client of its files.
func S3(t testing.TB, ip string) (s3 *rig.Process, url string, files rig.Client) {
	master, volume, filer, port := FreePort(), FreePort(), FreePort(), FreePort()
	config := rig.File(t, `{"identities": [{
		"name": "larder",
		"credentials": [{"accessKey": "larder", "secretKey": "larder-secret"}],
		"actions": ["Admin", "Read", "Write", "List"]
	}]}`)
	s3 = rig.Start(t, "weed", "server", "-dir", t.TempDir(), "-ip", ip, "-ip.bind", ip,
		"-master.telemetry=false", "-master.volumeSizeLimitMB", "256", "-volume.max", "32", "-volume.minFreeSpace", "0",
		"-master.port", master, "-volume.port", volume, "-filer.port", filer,
		"-s3", "-s3.port", port, "-s3.config", config, "-s3.port.iceberg", "0")
	AwaitPort(t, ip, port)
	files = rig.NewClient(t, "http://"+ip+":"+filer+"/buckets/cache")
	rig.Eventually(t, "the bucket is made", func() bool {
		return files.Open(http.MethodPut, "/first", strings.Repeat("x", 1<<16)).Finish().Status < 300
	})
	return s3, "s3://cache/larder?endpoint=http://" + ip + ":" + port, files
}
