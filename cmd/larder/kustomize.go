package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

const formatKustomize = "kustomize"

// kustomization renames each image to MIRROR/HOST/REPO. kustomize matches names
// as they are written, so there is an entry for each way of writing one.
func kustomization(images []imagelist.Image, mirror string) (string, error) {
	mirror = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(mirror, "https://"), "http://"), "/")
	if !oci.ValidHost(mirror) || !oci.LooksLikeHost(mirror) {
		return "", errors.New("-o kustomize needs --mirror HOST[:PORT], such as larder.example.com")
	}
	var out strings.Builder
	out.WriteString("images:\n")
	done := map[oci.Repo]bool{}
	for _, image := range images {
		ref, err := oci.ParseReference(image.Reference)
		if err != nil || done[ref.Repo] || ref.Repo.Host == oci.CanonicalHost(mirror) {
			continue
		}
		done[ref.Repo] = true
		names := []string{ref.Repo.String()}
		short := strings.TrimPrefix(ref.Repo.Name, "library/")
		if ref.Repo.Host == oci.DockerHub {
			names = []string{
				short,
				ref.Repo.Name,
				"docker.io/" + short,
				"docker.io/" + ref.Repo.Name,
				"index.docker.io/" + ref.Repo.Name,
			}
		}
		for _, name := range slices.Compact(names) {
			newName := mirror + "/" + oci.PathPrefix(ref.Repo.Host) + "/" + ref.Repo.Name
			fmt.Fprintf(&out, "  - {name: %q, newName: %q}\n", name, newName)
		}
	}
	return out.String(), nil
}
