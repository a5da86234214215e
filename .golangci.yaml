version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [bodyclose, errorlint, forbidigo, gocognit, gocritic, lll, misspell, modernize, nilerr, noctx, nolintlint, revive, unconvert, usetesting]
  settings:
    forbidigo:
      forbid:
        - pattern: ^synctest\.Test$
          msg: use virtualtime.Test, which is safe under the race detector
    gocognit:
      min-complexity: 30
    lll:
      # Lines are wrapped at about 120 columns.
      line-length: 125
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Responses are handed on or closed by discard, which this linter cannot follow.
      - path: registry/upstream/
        linters: [bodyclose]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/larder/larder]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
