# Builds the files of a release into dist. Use it through make dist or make release, which set its variables.
version: 2
project_name: larder

before:
  hooks:
    - deploy/release/package-chart {{ .Env.VERSION }} bin/chart
    # In an archive, this link is beside the binary.
    - mkdir -p bin/plugin
    - ln -sfn larder bin/plugin/kubectl-larder

# Each platform is a build of its own, so that PLATFORMS can leave it out.
builds:
  - &build
    id: linux-amd64
    targets: [linux_amd64_v1]
    skip: '{{ not (contains .Env.PLATFORMS "linux/amd64") }}'
    main: ./cmd/larder
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    tags: [grpcnotrace]
    ldflags: ["{{ .Env.LARDER_LDFLAGS }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  - <<: *build
    id: linux-arm64
    targets: [linux_arm64_v8.0]
    skip: '{{ not (contains .Env.PLATFORMS "linux/arm64") }}'
  - <<: *build
    id: darwin-amd64
    targets: [darwin_amd64_v1]
    skip: '{{ not (contains .Env.PLATFORMS "darwin/amd64") }}'
  - <<: *build
    id: darwin-arm64
    targets: [darwin_arm64_v8.0]
    skip: '{{ not (contains .Env.PLATFORMS "darwin/arm64") }}'

archives:
  - name_template: larder_{{ .Env.VERSION }}_{{ .Os }}_{{ .Arch }}
    files:
      - LICENSE
      - README.md
      - {src: bin/plugin/kubectl-larder, strip_parent: true}

sboms:
  - artifacts: archive
    documents: ["{{ .ArtifactName }}.spdx.json"]
    args: [$artifact, --output, spdx-json=$document]
    env: [SYFT_CHECK_FOR_APP_UPDATE=false]

checksum:
  name_template: checksums.txt
  extra_files: [{glob: bin/chart/*.tgz}]

# The workflow attaches the files to the tag, once the image and the chart have been pushed.
release: {disable: true}
changelog: {disable: true}
