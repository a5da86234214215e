package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/distribution/distribution/v3/configuration"
	"github.com/distribution/distribution/v3/registry"
	_ "github.com/distribution/distribution/v3/registry/storage/driver/filesystem"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/registry/registrytest"
)

type kind string

const (
	direct       kind = "direct"
	larder       kind = "larder"
	distribution kind = "distribution"
	nginx        kind = "nginx"

	upstreamName = "bench.test"
)

// setup describes the server that a row needs.
type setup struct {
	upstream *registrytest.Upstream
	// files is what nginx serves, by path.
	files map[string][]byte
	// certificate and key are PEM files. If they are set, the server speaks TLS.
	certificate, key string
	larderArgs       []string
}

// start starts a server with an empty cache.
func (b bench) start(k kind, s setup) (server *child.Server, err error) {
	switch k {
	case direct:
		return &child.Server{URL: s.upstream.URL, Stop: func() {}}, nil
	case larder:
		server, err = b.startLarder(s)
	default:
		server, err = b.startOther(k, s)
	}
	if err == nil && s.certificate != "" {
		server.URL = strings.Replace(server.URL, "http:", "https:", 1)
	}
	return server, err
}

func (b bench) startLarder(s setup) (*child.Server, error) {
	args := append([]string{"--no-built-in-upstreams", "--upstream=" + upstreamName + "=" + s.upstream.URL}, s.larderArgs...)
	if s.certificate != "" {
		args = append(args, "--tls-cert="+s.certificate, "--tls-key="+s.key)
	}
	return child.Serve(b.ctx, b.larder, args...)
}

// startOther starts nginx or distribution.
func (b bench) startOther(k kind, s setup) (*child.Server, error) {
	listener, err := new(net.ListenConfig).Listen(b.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := listener.Addr().String()
	dir, err := os.MkdirTemp("", "larder-bench-")
	if err := errors.Join(err, listener.Close()); err != nil {
		return nil, err
	}

	config := fmt.Sprintf(distributionConfig, dir, address, s.certificate, s.key, s.upstream.URL)
	cmd := exec.CommandContext(b.ctx, os.Args[0], string(distribution), config)
	if k == nginx {
		cmd, err = b.nginxCommand(address, dir, s)
	}
	if err == nil {
		cmd.Env = append(os.Environ(), "OTEL_TRACES_EXPORTER=none")
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // nginx must end its workers.
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}

	stop := func() {
		_ = cmd.Cancel()
		_ = cmd.Wait()
		_ = os.RemoveAll(dir)
	}
	server := &child.Server{URL: "http://" + address, PID: cmd.Process.Pid, Stop: stop}
	for range 500 {
		if conn, err := new(net.Dialer).DialContext(b.ctx, "tcp", address); err == nil {
			return server, conn.Close()
		}
		time.Sleep(20 * time.Millisecond)
	}
	server.Stop()
	return nil, errors.New("it did not start")
}

const nginxConfig = `daemon off; worker_processes auto; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server { root .; %s }
}`

// nginxTLS chooses the protocol and the cipher that the Go servers choose.
const nginxTLS = `listen %s ssl; ssl_certificate %s; ssl_certificate_key %s;
  ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;`

func (b bench) nginxCommand(address, dir string, s setup) (*exec.Cmd, error) {
	listen := fmt.Sprintf("listen %s;", address)
	if s.certificate != "" {
		listen = fmt.Sprintf(nginxTLS, address, s.certificate, s.key)
	}
	config := fmt.Appendf(nil, nginxConfig, listen)
	err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, "nginx.conf"), config, 0o644))
	for name, content := range s.files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	return exec.CommandContext(b.ctx, "nginx", "-p", dir+"/", "-c", "nginx.conf", "-e", "stderr"), err
}

// distributionConfig is the stock server in proxy mode, without its access log.
const distributionConfig = `version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}, cache: {blobdescriptor: inmemory}}
http: {addr: %q, tls: {certificate: %q, key: %q}}
proxy: {remoteurl: %q}`

func serveDistribution(yaml string) error {
	config, err := configuration.Parse(strings.NewReader(yaml))
	if err != nil {
		return err
	}
	server, err := registry.NewRegistry(context.Background(), config)
	if err != nil {
		return err
	}
	return cmp.Or(server.ListenAndServe(), errors.New("distribution has stopped"))
}

// cpuSeconds is the processor time of a process and its children, such as nginx's workers.
func cpuSeconds(pid int) (total float64, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	for _, field := range fields[11:13] {
		ticks, _ := strconv.ParseFloat(field, 64)
		total += ticks / 100
	}
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(children)) {
		worker, _ := strconv.Atoi(field)
		seconds, err := cpuSeconds(worker)
		total += seconds
		if err != nil {
			return 0, err
		}
	}
	return total, nil
}
