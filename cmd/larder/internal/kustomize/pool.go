package kustomize

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

const buildTimeout = 2 * time.Minute

// Pool has the worker processes, one for each build under way. Its zero value is ready for use.
type Pool struct {
	mu   sync.Mutex
	idle []*worker
}

// Build builds one kustomization.
func (p *Pool) Build(ctx context.Context, request Request) Result {
	w, err := p.take()
	if err != nil {
		return Result{Failure: "kustomize could not be started: " + err.Error()}
	}
	result, err := w.build(ctx, request)
	if err != nil {
		return Result{Failure: err.Error()}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, w)
	return result
}

// Close ends the idle workers. The pool can be used again.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.idle {
		w.stop()
	}
	p.idle = nil
}

func (p *Pool) take() (*worker, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return startWorker()
	}
	w := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return w, nil
}

type worker struct {
	process  *exec.Cmd
	requests io.Writer
	results  *json.Decoder
}

func startWorker() (*worker, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	process := exec.Command(program) //nolint:noctx // It outlives one build, and ends with its input.
	// With no PATH, the library cannot run git for a remote base.
	process.Env = []string{workerVariable + "=1"}
	requests, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	results, err := process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &worker{process: process, requests: requests, results: json.NewDecoder(results)}, process.Start()
}

// build stops the worker if it fails.
func (w *worker) build(ctx context.Context, request Request) (result Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	cancelKill := context.AfterFunc(ctx, func() { _ = w.process.Process.Kill() })
	err = json.NewEncoder(w.requests).Encode(request)
	if err == nil {
		err = w.results.Decode(&result)
	}
	if cancelKill() && err == nil {
		return result, nil
	}
	w.stop()
	switch {
	case ctx.Err() != nil:
		return result, fmt.Errorf("it takes longer than the limit of %v", buildTimeout)
	case w.process.ProcessState.ExitCode() == exitOutOfMemory:
		return result, fmt.Errorf("it takes more than the limit of %d MiB of memory", maxMemory>>20)
	}
	return result, errors.New("kustomize crashed: " + w.process.ProcessState.String())
}

func (w *worker) stop() {
	// Either fails only if the process has already ended, or by saying how it ended.
	_ = w.process.Process.Kill()
	_ = w.process.Wait()
}
