name: Larder check
description: Prove that every image that a repository would deploy pulls, from the tag down to the last layer
inputs:
  args:
    description: Paths and flags for larder check, separated by spaces
    default: .
  changed-since:
    description: Check only the images that are new since this commit, which the checkout must have
  sarif-file:
    description: Write SARIF to this file, in place of annotations
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v5
      with: {go-version: stable, cache: false}
    - name: Build Larder
      shell: bash
      run: CGO_ENABLED=0 go -C "$GITHUB_ACTION_PATH" build -trimpath -buildvcs=false -o "$RUNNER_TEMP/larder" ./cmd/larder
    - name: Check the images
      shell: bash
      # Inputs reach the script as variables, so that the shell never runs their text.
      env:
        ARGS: ${{ inputs.args }}
        CHANGED_SINCE: ${{ inputs.changed-since }}
        SARIF_FILE: ${{ inputs.sarif-file }}
      run: |
        read -r -a args <<<"${ARGS//$'\n'/ }"
        if [ -n "$CHANGED_SINCE" ]; then
          args+=("--changed-since=$CHANGED_SINCE")
        fi
        if [ -n "$SARIF_FILE" ]; then
          "$RUNNER_TEMP/larder" check -o sarif "${args[@]}" >"$SARIF_FILE"
        else
          "$RUNNER_TEMP/larder" check -o github "${args[@]}"
        fi
