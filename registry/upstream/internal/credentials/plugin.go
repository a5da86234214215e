package credentials

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"time"
)

const pluginAPI = "credentialprovider.kubelet.k8s.io/v1"

// Plugin is a kubelet credential provider plugin.
type Plugin struct {
	Command []string
	// Host and Prefix stand before a repository's name in the image that the plugin is asked about.
	Host, Prefix string
}

type pluginResponse struct {
	CacheKeyType  string `json:"cacheKeyType"`
	CacheDuration string `json:"cacheDuration"`
	Auth          map[string]struct{ Username, Password string }
}

// Load implements [Source]. The answer is renewed when four fifths of its stated life have passed.
func (p Plugin) Load(ctx context.Context, repo string) (Answer, error) {
	response, err := p.run(ctx, p.Host+"/"+p.Prefix+repo)
	if err != nil {
		return Answer{}, fmt.Errorf("credential-provider %s: %w", p.Command[0], err)
	}
	life, err := time.ParseDuration(cmp.Or(response.CacheDuration, defaultLife.String()))
	if err != nil {
		return Answer{}, fmt.Errorf("credential-provider %s: cacheDuration: %w", p.Command[0], err)
	}
	byKey := map[string]Credential{}
	for text, auth := range response.Auth {
		byKey[text] = Credential{Username: auth.Username, Password: auth.Password}
	}
	var keyring Keyring
	keyring.add(byKey)
	pick := func(repo string) Credential { return cmp.Or(keyring.Match(p.Host, p.Prefix+repo)...) }
	return Answer{For: pick, Life: life * 4 / 5, OneRepo: response.CacheKeyType == "Image"}, nil
}

func (p Plugin) run(ctx context.Context, image string) (response pluginResponse, err error) {
	request, err := json.Marshal(map[string]string{
		"apiVersion": pluginAPI, "kind": "CredentialProviderRequest", "image": image,
	})
	if err != nil {
		return response, err
	}
	cmd := exec.CommandContext(ctx, p.Command[0], p.Command[1:]...)
	cmd.Stdin = bytes.NewReader(request)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return response, fmt.Errorf("%w: %.300s", err, bytes.TrimSpace(exit.Stderr))
	}
	if err == nil && json.Unmarshal(out, &response) != nil {
		err = errors.New("its output is not a CredentialProviderResponse") // The decoder's error could quote a secret.
	}
	return response, err
}
