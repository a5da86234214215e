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

// front starts a server with an empty cache in front of up. nginx serves files, by their paths.
func (b bench) front(k kind, up *registrytest.Upstream, files map[string][]byte) (*child.Server, error) {
	switch k {
	case direct:
		return &child.Server{URL: up.URL, Stop: func() {}}, nil
	case larder:
		return child.Serve(b.ctx, b.larder, "--no-built-in-upstreams", "--upstream="+upstreamName+"="+up.URL)
	}

	listener, err := new(net.ListenConfig).Listen(b.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := listener.Addr().String()
	dir, err := os.MkdirTemp("", "larder-bench-")
	if err := errors.Join(err, listener.Close()); err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(b.ctx, os.Args[0], "distribution", address, dir, up.URL)
	if k == nginx {
		cmd, err = b.nginxCommand(address, dir, files)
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
  server { listen %s; root .; }
}`

func (b bench) nginxCommand(address, dir string, files map[string][]byte) (*exec.Cmd, error) {
	config := fmt.Appendf(nil, nginxConfig, address)
	err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, "nginx.conf"), config, 0o644))
	for name, content := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	return exec.CommandContext(b.ctx, "nginx", "-p", dir+"/", "-c", "nginx.conf", "-e", "stderr"), err
}

// serveDistribution is the stock server in proxy mode, without its access log.
func serveDistribution(address, dir, upstream string) error {
	config, err := configuration.Parse(strings.NewReader(fmt.Sprintf(`version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}, cache: {blobdescriptor: inmemory}}
http: {addr: %q}
proxy: {remoteurl: %q}`, dir, address, upstream)))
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
