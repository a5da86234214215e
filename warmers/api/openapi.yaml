openapi: 3.0.3
info:
  title: Larder admin API
  version: "1"
  description: Warm lists, checks and the cache. Later releases may add fields to any answer.
servers: [{url: /api/v1}]
security: [{}, {token: []}, {kubernetesToken: []}]
paths:
  /openapi.json:
    get:
      operationId: getOpenAPI
      summary: This document
      responses:
        "200": {description: The document., content: {application/json: {schema: {type: object}}}}
        default: &problem {$ref: "#/components/responses/Problem"}
  /status:
    get:
      operationId: getStatus
      summary: The server's space, and how its upstreams are answering
      responses:
        "200": {description: The status., content: {application/json: {schema: {$ref: "#/components/schemas/ServerStatus"}}}}
        default: *problem
  /overview:
    get:
      operationId: getOverview
      summary: What the console shows first. Its lists are cut short
      responses:
        "200": {description: The overview., content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}}
        default: *problem
  /coverage:
    get:
      operationId: getCoverage
      summary: Which nodes use the mirror, and which workloads would start with their registries down. 404 outside Kubernetes
      responses:
        "200": {description: The report., content: {application/json: {schema: {$ref: "#/components/schemas/Coverage"}}}}
        default: *problem
  /check:
    post:
      operationId: check
      summary: Ask the upstreams whether images pull
      parameters: [&platform {$ref: "#/components/parameters/platform"}, &credentials {$ref: "#/components/parameters/credentials"}]
      requestBody: &images {$ref: "#/components/requestBodies/Images"}
      responses:
        "200": {description: "The report, whatever its verdicts.", content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}}
        default: *problem
  /warmlists:
    get:
      operationId: getLists
      summary: Every list
      responses:
        "200":
          description: The lists, by name.
          content:
            application/json:
              schema:
                type: object
                required: [warmlists]
                properties: {warmlists: {type: array, items: {$ref: "#/components/schemas/ListStatus"}}}
        default: *problem
  /warmlists/{name}:
    parameters: [&name {$ref: "#/components/parameters/name"}]
    get:
      operationId: getList
      summary: One list
      parameters:
        - &source {$ref: "#/components/parameters/source"}
        - &namespace {$ref: "#/components/parameters/namespace"}
        - {name: wait, in: query, description: "Answer once the state is not warming, or after this long, at most 10m.", schema: {type: string, example: 60s}}
      responses:
        "200": &status {$ref: "#/components/responses/ListStatus"}
        default: *problem
    put:
      operationId: putList
      summary: Create or replace a list, durably, and start warming what it adds
      parameters:
        - *platform
        - *credentials
        - {name: refresh, in: query, schema: {type: string, example: 15m}}
        - {name: referrers, in: query, schema: {type: boolean}}
        - {name: prePull, in: query, schema: {type: boolean}}
        - {name: nodeSelector, in: query, schema: {type: string, example: "pool=gpu,disk=ssd"}}
        - &ifMatch {name: If-Match, in: header, description: The ETag that the list must still have., schema: {type: string}}
        - {name: If-None-Match, in: header, description: "* to create only.", schema: {type: string}}
      requestBody: *images
      responses: {"200": *status, "201": *status, default: *problem}
    delete:
      operationId: deleteList
      summary: Remove a list and release its pins
      parameters: [*source, *namespace, *ifMatch]
      responses: {"204": {description: It is gone.}, default: *problem}
  /warmlists/{name}/images:
    get:
      operationId: getListPage
      summary: A list with one page of its images, problems first
      parameters:
        - *name
        - *source
        - *namespace
        - &q {$ref: "#/components/parameters/q"}
        - &offset {$ref: "#/components/parameters/offset"}
        - &limit {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: The page., content: {application/json: {schema: {$ref: "#/components/schemas/ListPage"}}}}
        default: *problem
  /warmlists/{name}/refresh:
    post:
      operationId: refreshList
      summary: Check every image again; the list is warming until that is done
      parameters: [*name, *source, *namespace]
      responses: {"202": *status, default: *problem}
  /warmlists/{name}/export:
    get:
      operationId: exportList
      summary: A ready list's images, as a tar of an OCI layout
      parameters: [*name, *source, *namespace]
      responses:
        "200": {description: The layout., content: &tar {application/x-tar: {schema: {type: string, format: binary}}}}
        default: *problem
  /warmlists/{name}/import:
    post:
      operationId: importList
      summary: Store a layout's images, and make them this list
      parameters: [*name]
      requestBody: {required: true, description: "index.json comes first, and each manifest before what it names, as in an export.", content: *tar}
      responses: {"200": *status, default: *problem}
  /cache/images:
    get:
      operationId: getImages
      summary: The images in the cache
      responses:
        "200":
          description: The images, by reference.
          content:
            application/json:
              schema:
                type: object
                required: [images]
                properties: {images: {type: array, items: {$ref: "#/components/schemas/CachedImage"}}}
        default: *problem
    delete:
      operationId: purgeImage
      summary: Remove an image that no list declares
      parameters: [{name: reference, in: query, required: true, schema: {type: string}}]
      responses:
        "200":
          description: It is gone.
          content:
            application/json:
              schema: {type: object, required: [reference, freed], properties: {reference: {type: string}, freed: &bytes {type: integer, format: int64}}}
        default: *problem
  /cache/search:
    get:
      operationId: searchCache
      summary: A page of the repositories that have a matching image in this replica's cache, each with its first five
      parameters: [*q, *offset, *limit]
      responses:
        "200":
          description: The repositories, by name.
          content:
            application/json:
              schema:
                type: object
                required: [matching, repositories]
                properties: {matching: {type: integer}, repositories: {type: array, items: {$ref: "#/components/schemas/Repository"}}}
        default: *problem
  /cache/repository:
    get:
      operationId: getRepository
      summary: A page of one repository's cached images, with the history of their tags
      parameters: [{name: name, in: query, required: true, schema: {type: string, example: docker.io/library/nginx}}, *q, *offset, *limit]
      responses:
        "200": {description: The images. Those with a tag come first., content: {application/json: {schema: {$ref: "#/components/schemas/Repository"}}}}
        default: *problem
  /cache/export:
    get:
      operationId: exportImage
      summary: One cached image, listed or not, as a tar of an OCI layout
      description: The image must be public, and complete for at least one platform. No upstream is asked.
      parameters: [{name: reference, in: query, required: true, schema: {type: string}}]
      responses:
        "200": {description: The layout., content: *tar}
        default: *problem
  /cache/verify:
    post:
      operationId: verify
      summary: Hash every file, and drop the damaged ones
      responses:
        "200":
          description: What was found.
          content:
            application/json:
              schema:
                type: object
                required: [files, bytes, damaged]
                properties: {files: {type: integer}, bytes: *bytes, damaged: &strings {type: array, items: {type: string}}}
        default: *problem
  /cache/tags:
    get:
      operationId: getTagHistory
      summary: The digests that tags have had, as all replicas have seen them
      parameters: [{name: reference, in: query, description: A tag or a repository. By default all tags that have moved., schema: {type: string}}]
      responses:
        "200": &history {description: The tags., content: {application/json: {schema: {$ref: "#/components/schemas/TagHistory"}}}}
        default: *problem
  /cache/tags/accept:
    post:
      operationId: acceptMove
      summary: Start serving a tag's new digest now, ahead of its tag-delay
      parameters: [{name: reference, in: query, required: true, description: "NAME:TAG, or NAME:TAG@DIGEST to accept only that digest.", schema: {type: string}}]
      responses:
        "200": *history
        default: *problem
  /notifications:
    post:
      operationId: notify
      summary: A registry's word that tags were pushed or deleted, in distribution's or Harbor's format
      description: It takes only the notification token. The body is a hint, after which the upstream is asked.
      security: [{token: []}]
      parameters: [{name: upstream, in: query, description: The upstream that sends it. By default the host in the body., schema: {type: string}}]
      requestBody: {required: true, content: {"*/*": {schema: {type: object}}}}
      responses:
        "202":
          description: The tags that are being refreshed, and the repositories that are not mirrored.
          content:
            application/json:
              schema: {type: object, required: [refreshing, ignored], properties: {refreshing: *strings, ignored: *strings}}
        default: *problem
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
    kubernetesToken:
      type: apiKey
      in: header
      name: X-Larder-Kubernetes-Token
      description: A token of the reader or the admin ServiceAccount. The reader may only GET, and may not export.
  parameters:
    name: {name: name, in: path, required: true, schema: {type: string}}
    source: {name: source, in: query, description: "Picks among lists of one name. A bare name means the API's list, if there is one. Any other name that fits several lists is 409.", schema: {type: string}}
    namespace: {name: namespace, in: query, description: "The same; for a file, its folder.", schema: {type: string}}
    q: {name: q, in: query, description: "Any part of a reference, in any case.", schema: {type: string, maxLength: 1000}}
    offset: {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 200, default: 50}}
    platform: {name: platform, in: query, schema: *strings}
    credentials: {name: credentials, in: query, description: Names from the server's configuration., schema: *strings}
  requestBodies:
    Images:
      required: true
      description: A Request, or anything that larder images reads. The content decides, not its stated type.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Request"}}
        "*/*": {schema: {type: string}}
  responses:
    Problem:
      description: What went wrong.
      content:
        application/problem+json:
          schema: {type: object, required: [title, status, detail], properties: {title: {type: string}, status: {type: integer}, detail: {type: string}}}
    ListStatus:
      description: The list.
      headers: {ETag: {description: Its revision., required: true, schema: {type: string}}}
      content: {application/json: {schema: {$ref: "#/components/schemas/ListStatus"}}}
  schemas:
    Request:
      type: object
      description: It needs images or patterns.
      additionalProperties: false
      properties:
        images: *strings
        patterns:
          type: array
          items:
            type: object
            required: [repository]
            additionalProperties: false
            properties: &pattern
              repository: {type: string}
              semver: {type: string, description: A range such as ">=1.30 <2".}
              regex: {type: string}
              newest: {type: integer, minimum: 1, maximum: 100, default: 100}
        platforms: *strings
        refresh: {type: string, default: 15m}
        referrers: {type: boolean}
        credentials: *strings
        prePull: {type: boolean, description: Also put a list's images onto nodes. It needs the node agent.}
        nodeSelector: &labels {type: object, additionalProperties: {type: string}}
    Warning:
      type: object
      required: [message]
      properties: {file: {type: string}, line: {type: integer}, message: {type: string}}
    Source:
      type: object
      properties: {file: {type: string}, line: {type: integer}, object: {type: string}, inferred: {type: boolean}, neverPulled: {type: boolean}}
    Result:
      type: object
      required: [reference, verdict, held]
      properties:
        <<: &result
          reference: {type: string}
          verdict:
            type: string
            description: What the upstream has.
            enum: [ok, manifest-unknown, platform-missing, blob-missing, digest-mismatch, invalid-reference, unsupported, denied, signature-invalid, rate-limited, unreachable, not-mirrored, no-space]
          digest: {type: string}
          detail: {type: string}
          warnings: *strings
          sources: {type: array, items: {$ref: "#/components/schemas/Source"}}
        held: {type: boolean, description: The mirror has all of the image.}
    Report:
      type: object
      required: [images]
      properties:
        images: {type: array, items: {$ref: "#/components/schemas/Result"}}
        warnings: &warnings {type: array, items: {$ref: "#/components/schemas/Warning"}}
    ImageStatus:
      type: object
      required: [reference, state]
      properties:
        <<: *result
        state: {type: string, description: Whether the mirror has it cached., enum: [warming, warm, failed]}
        heldDigest: {type: string, description: The version that is complete and pinned.}
        private: {type: boolean, description: The cached copy goes only to clients with credentials.}
        size: *bytes
        fetched: *bytes
        lastMove: {$ref: "#/components/schemas/Move"}
        workloads: {type: array, description: The first ten that use a discovered image., items: {type: string}}
    Coverage:
      type: object
      required: [summary, nodes, workloads]
      properties:
        summary: {$ref: "#/components/schemas/CoverageSummary"}
        unknown: {type: array, description: What Larder could not see., items: {type: string}}
        nodes: {type: array, items: {$ref: "#/components/schemas/NodeCoverage"}}
        workloads: {type: array, items: {$ref: "#/components/schemas/WorkloadCoverage"}}
        spegelFilters: {type: array, description: The registryFilters that keep the known private images out of Spegel., items: {type: string}}
    CoverageSummary:
      type: object
      required: [state, nodes, nodesUsingMirror, workloads, workloadsProtected]
      properties:
        state: {type: string, enum: [Protected, AtRisk, Unknown]}
        nodes: {type: integer}
        nodesUsingMirror: {type: integer}
        workloads: {type: integer}
        workloadsProtected: {type: integer}
    NodeCoverage:
      type: object
      required: [name, state, atRisk]
      properties:
        name: {type: string}
        state: {type: string}
        atRisk: {type: boolean, description: "The node counts, and does not use the mirror."}
        detail: {type: string}
        fix: {type: string}
        spegel: {type: boolean, description: The node asks Spegel before the mirror.}
    WorkloadCoverage:
      type: object
      required: [kind, name, protected, images]
      properties:
        namespace: {type: string}
        kind: {type: string}
        name: {type: string}
        protected: {type: boolean}
        images: *strings
        risks: {type: array, items: {$ref: "#/components/schemas/Risk"}}
        prePull: &prePull {$ref: "#/components/schemas/PrePullStatus"}
    PrePullStatus:
      type: object
      required: [state, nodes, done, pulling, waiting, failed, skipped]
      properties:
        state: {type: string, enum: [Waiting, Pulling, Done, NodeFailed, ImageWithheld, NoNodes, NoAgent, NotAllowed]}
        detail: {type: string}
        nodeSelector: *labels
        nodes: {type: integer, description: "The sum of done, pulling, waiting and failed."}
        done: {type: integer}
        pulling: {type: integer}
        waiting: {type: integer}
        failed: {type: integer}
        skipped: {type: integer, description: Nodes that lack the images and are cordoned or not ready.}
        failures:
          type: array
          description: The first 50.
          items: {type: object, properties: {node: {type: string}, reference: {type: string}, detail: {type: string}}}
    Risk:
      type: object
      required: [cause, image, detail, fix]
      properties:
        cause: {type: string}
        image: {type: string}
        detail: {type: string}
        fix: {type: string}
    ListStatus:
      type: object
      required: [source, name, revision, state, platforms, refresh, images]
      properties:
        source: {type: string}
        namespace: {type: string}
        name: {type: string}
        revision: {type: integer, format: int64}
        state: {type: string, enum: [warming, ready, failed]}
        detail: {type: string}
        platforms: *strings
        refresh: {type: string}
        referrers: {type: boolean}
        checked: &time {type: string, format: date-time}
        sourceError: {type: string, description: Why the list's file cannot be used now.}
        bytesNeeded: *bytes
        bytesFree: *bytes
        prePull: *prePull
        patterns: {type: array, items: {$ref: "#/components/schemas/PatternStatus"}}
        images: {type: array, items: {$ref: "#/components/schemas/ImageStatus"}}
        warnings: *warnings
    ListPage:
      type: object
      required: [list, images, warm, problems, matching]
      properties:
        list: {$ref: "#/components/schemas/ListStatus"}
        images: {type: integer, description: All that the list has.}
        warm: {type: integer}
        rechecking: &rechecking {type: integer, description: "The images that are cached, and are warming only until they have been checked again."}
        problems: {type: integer, description: "The images that have failed, or are broken upstream."}
        matching: {type: integer, description: The images on all pages.}
    PatternStatus:
      type: object
      required: [repository, tags, matching]
      properties:
        <<: *pattern
        tags: {type: array, description: "Those that the list warms, newest first.", items: {type: string}}
        matching: {type: integer, description: How many tags fit in all.}
        listed: {type: string, format: date-time, description: When the upstream last gave its tags.}
        verdict: {type: string, description: As an image's. It is manifest-unknown if no tag matches.}
        detail: {type: string}
        sources: {type: array, items: {$ref: "#/components/schemas/Source"}}
    CachedImage:
      type: object
      required: [reference, digest, size, lastUse, whole, pinned]
      properties: &cachedImage
        reference: {type: string}
        digest: {type: string}
        size: *bytes
        lastUse: *time
        whole: {type: boolean, description: "It is complete, on the server's platforms or on all of its own."}
        pinned: {type: boolean}
    Repository:
      type: object
      required: [name, matching, images]
      properties:
        name: {type: string}
        matching: {type: integer, description: The images on all pages.}
        images: {type: array, items: {$ref: "#/components/schemas/ImageDetail"}}
    ImageDetail:
      type: object
      required: [reference, digest, size, whole, platforms, pins]
      properties:
        <<: *cachedImage
        private: {type: boolean}
        platforms: {type: array, items: {type: object, properties: {name: {type: string}, complete: {type: boolean}}}}
        pins:
          type: array
          items:
            type: object
            required: [reason]
            properties:
              reason: {type: string, enum: [list, workloads, grace-period, tag-delay]}
              list: {type: object, properties: {source: {type: string}, namespace: {type: string}, name: {type: string}}}
              reference: {type: string, description: How the list names the image.}
              until: *time
        lastPull: &client
          type: object
          description: A pull through this replica since its start.
          properties: {address: {type: string}, agent: {type: string}, reference: {type: string}, time: *time}
        tagConfirmed: {<<: *time, description: When the upstream last said that it has the tag.}
        upstream:
          type: object
          description: What a list's last check found. Absent for an image on no list.
          properties: {verdict: {type: string}, detail: {type: string}, checked: *time}
        history: {$ref: "#/components/schemas/Tag"}
        formerTags: {<<: *strings, description: "For an image with no tag, those that have named it."}
    Move:
      type: object
      required: [from, to, seen]
      properties:
        from: {type: string}
        to: {type: string}
        seen: *time
        held: {type: boolean, description: Clients still get the former digest.}
        heldUntil: {type: string, format: date-time, description: Absent for a frozen tag.}
    Tag:
      type: object
      required: [reference, serving, versions]
      properties:
        reference: {type: string}
        private: {type: boolean, description: It is the tag as clients with credentials see it.}
        serving: {type: string}
        lastMove: {$ref: "#/components/schemas/Move"}
        versions:
          type: array
          description: The last ten, oldest first.
          items:
            type: object
            required: [digest]
            properties:
              digest: {type: string}
              firstSeen: {type: string, format: date-time, description: Absent if it was cached before the history began.}
              followed: {type: string, format: date-time, description: When the mirror followed the move to it.}
    TagHistory:
      type: object
      required: [tags]
      properties:
        tags: &tags {type: array, items: {$ref: "#/components/schemas/Tag"}}
    ServerStatus:
      type: object
      required: [version, space, upstreams]
      properties:
        version: {type: string}
        space: {type: object, required: [limit, used, pinned], properties: {limit: *bytes, used: *bytes, pinned: *bytes}}
        warnings: *strings
        heldMoves: {<<: *tags, description: The first 50 tags whose last move is being delayed.}
        skippedFiles:
          type: array
          description: The first 50 files in watched folders that gave no list.
          items: {type: object, required: [file, cause], properties: {file: {type: string}, cause: {type: string}}}
        notifications:
          type: object
          description: Present if they are on. It counts what this replica has had since its start.
          required: [tags, ignored]
          properties: {tags: {type: integer, format: int64}, ignored: {type: integer, format: int64}, last: *time}
        policies:
          type: array
          description: The rules of the server's configuration, in words.
          items:
            type: object
            required: [kind, for, setting]
            properties: {kind: {type: string}, for: {type: string}, setting: {type: string}}
        fleet:
          type: object
          description: Present with Redis or an object store. Each is "ok", or says what is wrong.
          required: [replicas]
          properties:
            redis: {type: string}
            objectStore: {type: string}
            objectStoreURL: {type: string}
            replicas: {type: array, items: {type: object, required: [url, answering], properties: {url: {type: string}, answering: {type: boolean}}}}
        upstreams:
          type: array
          description: An upstream with several URLs has an entry for each, in their order.
          items:
            type: object
            required: [name, url, health]
            properties:
              name: {type: string}
              url: {type: string}
              health: {type: string, description: "unused, ok, or the kind of the last failure."}
              detail: {type: string}
              lastAnswer: *time
              retryAt: *time
              checked: {<<: *time, description: When a call or a probe last told the health.}
              probed: {type: boolean, description: "Probes keep the health current, since it was used in the last hour."}
              login:
                type: object
                description: Present for a cloud login.
                required: [cloud]
                properties:
                  cloud: {type: string, enum: [ecr, gar, acr]}
                  validUntil: *time
                  problem: {type: string, description: Why the last login or renewal failed.}
              quota: {type: object, properties: {limit: {type: integer}, remaining: {type: integer}}}
    Overview:
      type: object
      required: [status, pulls, clientCount, fetchedBytes, downloads, lists]
      properties:
        role: {type: string, description: What the caller may do., enum: [admin, reader]}
        pullURL: {type: string, description: Where clients reach the pull API. The host is empty if it listens on every address.}
        namespace: {type: string, description: "The server's own, in Kubernetes."}
        coverage: {$ref: "#/components/schemas/CoverageSummary"}
        status: {$ref: "#/components/schemas/ServerStatus"}
        pulls:
          type: object
          properties:
            since: *time
            hits: {type: integer, format: int64}
            misses: {type: integer, format: int64}
            failed: {type: integer, format: int64}
            servedBytes: *bytes
            lastHour:
              type: array
              description: Each minute since the start, up to 60, oldest first.
              items:
                type: object
                properties: {start: *time, hits: {type: integer}, misses: {type: integer}, failed: {type: integer}, hitBytes: *bytes, missBytes: *bytes}
            failures:
              type: array
              items:
                type: object
                description: One client's requests that failed in the same way.
                properties:
                  time: *time
                  reference: {type: string, description: "An image or, for a blob, its repository."}
                  blob: {type: string, description: "The digest of a layer or config, if the request was for one."}
                  client: {type: string}
                  result: {type: string}
                  cause: {type: string}
                  count: {type: integer, description: The requests of this client.}
                  clients: {type: integer, description: All that have had this failure. The latest five have an entry.}
                  total: {type: integer, description: The requests of all those clients.}
            clients:
              type: array
              items: *client
        clientCount: {type: integer, description: Addresses that have pulled in the last hour.}
        fetchedBytes: *bytes
        downloads:
          type: array
          items:
            type: object
            properties: {repository: {type: string}, digest: {type: string}, size: {type: integer, format: int64}, arrived: *bytes, clients: {type: integer}}
        lists:
          type: array
          items:
            type: object
            description: Of its images, the list has only the first of those with a problem.
            properties: {list: {$ref: "#/components/schemas/ListStatus"}, images: {type: integer}, warm: {type: integer}, rechecking: *rechecking, problems: {type: integer}}
