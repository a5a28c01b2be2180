openapi: 3.1.0
info:
  title: BraidMQ HTTP API
  version: "1"
  description: |
    Records, publishing, history and streams, on any node of a cluster. `http.md` has examples.

    Topics and filters go in the query. Wherever there are parameters, an unknown one gets 400.
    Every GET also answers HEAD. Any other method gets 405 and any other path 404, with an `Error`.
servers:
  - url: http://127.0.0.1:8080
security:
  - adminToken: []
  - {} # a node that checks no clients and has no --admin-token-file, which serves on loopback alone

paths:
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the process serves
      security: []
      responses:
        "200":
          description: It does.
          content: { application/json: { schema: { $ref: "#/components/schemas/Health" } } }
        "403": { $ref: "#/components/responses/CrossOrigin" }
  /readyz:
    get:
      operationId: getReadiness
      summary: Whether the node would acknowledge a publish now
      description: An island is ready, unless its origin log is full.
      security: []
      responses:
        "200":
          description: It is ready.
          content: { application/json: { schema: { $ref: "#/components/schemas/Readiness" } } }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /metrics:
    get:
      operationId: getMetrics
      summary: The figures of the status, and those of the process, for Prometheus
      responses:
        "200":
          description: The text format, unless `Accept` asks for Prometheus's binary one.
          content: { text/plain: { schema: { type: string } } }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
  /v1/status:
    get:
      operationId: getStatus
      summary: The node, its cluster and its retention, as this node sees them
      responses:
        "200":
          description: The status, ready or not.
          content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
  /v1/members:
    get:
      operationId: listMembers
      summary: What each member says of itself, asked now
      responses:
        "200":
          description: A member that has not answered within a second is `silent`.
          content: { application/json: { schema: { $ref: "#/components/schemas/Members" } } }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
  /v1/digest:
    get:
      operationId: getDigest
      summary: A hash of the replicated state
      responses:
        "200":
          description: Nodes with the same `index` have the same `digest`.
          content: { application/json: { schema: { $ref: "#/components/schemas/Digest" } } }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "500": { $ref: "#/components/responses/Unreadable" }
  /v1/origins:
    get:
      operationId: getOrigins
      summary: What the cluster has applied from each run of each node
      responses:
        "200":
          description: One item for each origin.
          content: { application/json: { schema: { $ref: "#/components/schemas/Origins" } } }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
  /v1/origins/seal:
    post:
      operationId: sealOrigin
      summary: End an origin and its connections for good, after a quorum
      parameters:
        - name: origin
          in: query
          required: true
          description: "`NODE/INCARNATION`, or the incarnation alone."
          schema: { type: string }
        - name: force
          in: query
          description: Accept the costs.
          schema: { type: boolean, default: false }
      responses:
        "200":
          description: The origin is sealed, on this node too.
          content: { application/json: { schema: { $ref: "#/components/schemas/Seal" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "404":
          description: The cluster knows no such origin.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "409":
          description: The seal has `costs`, and `force` is not set.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/sessions:
    get:
      operationId: listSessions
      summary: One page of the cluster's sessions, in the byte order of their client ids
      parameters:
        - $ref: "#/components/parameters/prefix"
        - name: state
          in: query
          schema: { type: string, enum: [connected, offline] }
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: A page, which can be empty before the last.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sessions" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/session:
    parameters:
      - name: client
        in: query
        required: true
        description: A client id.
        schema: { type: string, minLength: 1 }
    get:
      operationId: getSession
      summary: Where a client is, why it last left, what it is owed and what it has lost
      parameters:
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The session.
          content: { application/json: { schema: { $ref: "#/components/schemas/Session" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "404":
          description: The client has no session.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteSession
      summary: End a session and its connection, after a quorum
      parameters:
        - name: born
          in: query
          description: Only if the session has this `born`, which makes the request safe to repeat.
          schema: { type: string }
      responses:
        "200":
          description: The session as it was. It is gone, on this node too.
          content: { application/json: { schema: { $ref: "#/components/schemas/SessionSummary" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "404":
          description: The client has no session.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "409":
          description: The session has another `born`.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/groups:
    get:
      operationId: listGroups
      summary: One page of the shared groups, in byte order
      parameters:
        - $ref: "#/components/parameters/prefix"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: A page, which can be empty before the last.
          content: { application/json: { schema: { $ref: "#/components/schemas/Groups" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/group:
    get:
      operationId: getGroup
      summary: The members and lanes of a shared group, and what it is owed
      parameters:
        - { name: group, in: query, required: true, description: "`$share/name/filter`.", schema: { type: string } }
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The group.
          content: { application/json: { schema: { $ref: "#/components/schemas/Group" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "404":
          description: No session subscribes to it.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/topics:
    get:
      operationId: listTopics
      summary: One page of one level of the topic tree, in byte order
      parameters:
        - $ref: "#/components/parameters/prefix"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: Topics that have a `/` after the prefix are folded into one branch.
          content: { application/json: { schema: { $ref: "#/components/schemas/Topics" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/member:
    delete:
      operationId: removeMember
      summary: Take a node out of the cluster
      description: A node that is running ships its log and exits.
      parameters:
        - { name: node, in: query, required: true, description: Its name., schema: { type: string } }
      responses:
        "200":
          description: It has lost its seat.
          content: { application/json: { schema: { $ref: "#/components/schemas/Removal" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "404":
          description: No member has that name.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "409":
          description: The others would have no quorum.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/reload:
    post:
      operationId: reload
      summary: Have this node read its passwords, ACLs, certificates, JWT keys and admin tokens again
      description: It also takes a token that is in the node's `--admin-token-file` and not yet in force.
      responses:
        "200":
          description: The new rules are in force.
          content: { application/json: { schema: { $ref: "#/components/schemas/Reload" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "409":
          description: A file is bad, and all the old rules stay in force.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "503": { $ref: "#/components/responses/Unavailable" }
  /v1/backup:
    get:
      operationId: getBackup
      summary: The replicated state, for `braidmq restore`
      parameters:
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: A tar file that ends in its SHA-256 sums. A failure on the way breaks the connection.
          content: { application/x-tar: {} }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "409":
          description: The node is already sending a backup.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/record:
    parameters:
      - $ref: "#/components/parameters/topic"
      - $ref: "#/components/parameters/If-Match"
      - $ref: "#/components/parameters/If-None-Match"
    get:
      operationId: getRecord
      summary: Read a topic's retained value
      parameters:
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The value, whatever content type its publisher gave.
          headers: { ETag: { $ref: "#/components/headers/ETag" } }
          content: { application/octet-stream: {} }
        "304":
          description: "`If-None-Match` names the value."
          headers: { ETag: { $ref: "#/components/headers/ETag" } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "404":
          description: The topic has no value, or it has expired.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "412": { $ref: "#/components/responses/ConditionFailed" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
    put:
      operationId: putRecord
      summary: Set a topic's retained value, after a quorum
      requestBody:
        description: The value. It cannot be empty.
        required: true
        content: { "*/*": {} }
      responses:
        "200": { $ref: "#/components/responses/Written" }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "408": { $ref: "#/components/responses/TooSlow" }
        "412": { $ref: "#/components/responses/ConditionFailed" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
    patch:
      operationId: patchRecord
      summary: Merge a patch into a topic's retained value, after a quorum
      description: Concurrent patches lose no update. A topic without a value gets one.
      requestBody:
        description: A JSON merge patch (RFC 7386). The content type is not checked.
        required: true
        content: { application/merge-patch+json: { schema: {} } }
      responses:
        "200":
          description: The merged value.
          headers: { ETag: { $ref: "#/components/headers/ETag" } }
          content: { application/json: { schema: {} } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "408": { $ref: "#/components/responses/TooSlow" }
        "409":
          description: The value is not JSON, or has a name twice that the patch changes.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "412": { $ref: "#/components/responses/ConditionFailed" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415":
          description: The body is declared to be a JSON Patch, not a merge patch.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: deleteRecord
      summary: Remove a topic's retained value, after a quorum
      description: Logs an empty retained message, whether or not there was a value.
      responses:
        "200": { $ref: "#/components/responses/Written" }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "412": { $ref: "#/components/responses/ConditionFailed" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/publish:
    post:
      operationId: publish
      summary: Publish a message, and wait for what the node's `--ack` says
      parameters:
        - $ref: "#/components/parameters/topic"
        - name: retain
          in: query
          description: Make it the topic's value or, if it is empty, remove the value.
          schema: { type: boolean, default: false }
        - name: qos
          in: query
          description: The highest QoS at which it is delivered. The answer waits either way.
          schema: { type: integer, enum: [0, 1], default: 1 }
      requestBody:
        description: The payload.
        content: { "*/*": {} }
      responses:
        "200":
          description: The message is acknowledged.
          content: { application/json: { schema: { $ref: "#/components/schemas/Receipt" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "408": { $ref: "#/components/responses/TooSlow" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/history:
    get:
      operationId: getHistory
      summary: One page of one topic's messages, oldest version first
      description: Without `from` it starts at `earliest`.
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/last"
        - $ref: "#/components/parameters/late"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: Up to 1,024 messages or about 256 KiB.
          content: { application/json: { schema: { $ref: "#/components/schemas/History" } } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "410": { $ref: "#/components/responses/Gone" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/stream:
    get:
      operationId: getStream
      summary: A replay, if asked for, and then live messages, as server-sent events
      parameters:
        - name: filter
          in: query
          required: true
          description: MQTT topic filters. In a URL, `#` is `%23` and `+` is `%2B`.
          schema: { type: array, items: { type: string }, minItems: 1, maxItems: 64 }
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/last"
        - $ref: "#/components/parameters/late"
        - $ref: "#/components/parameters/stale"
        - name: Last-Event-ID
          in: header
          description: A token to resume after. With it, `from` and `last` are ignored.
          schema: { type: string }
      responses:
        "200":
          description: |
            Each message is an unnamed event whose id is its token and whose data is an `Event`.
            A keep-alive is a comment, and may move the id. A failure is a last event,
            named `error`, whose data is an `Error`.
          content:
            text/event-stream:
              schema: { type: string }
              x-event-data:
                message: { $ref: "#/components/schemas/Event" }
                error: { $ref: "#/components/schemas/Error" }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "410": { $ref: "#/components/responses/Gone" }
        "500": { $ref: "#/components/responses/Unreadable" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /debug/pprof/profile:
    get:
      operationId: getCPUProfile
      summary: A profile of the processor time, for `go tool pprof`
      parameters:
        - { name: seconds, in: query, schema: { type: integer, minimum: 1, maximum: 300, default: 30 } }
      responses:
        "200":
          description: The profile.
          content: { application/octet-stream: {} }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "409":
          description: Another is being taken.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
  /debug/pprof/heap:
    get:
      operationId: getHeapProfile
      summary: A profile of the memory in use, and of all allocations
      parameters:
        - $ref: "#/components/parameters/debug"
      responses:
        "200":
          description: The profile.
          content: { application/octet-stream: {}, text/plain: {} }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "503": { $ref: "#/components/responses/Unavailable" }
  /debug/pprof/goroutine:
    get:
      operationId: getGoroutineProfile
      summary: The stacks of all goroutines
      parameters:
        - $ref: "#/components/parameters/debug"
      responses:
        "200":
          description: The profile.
          content: { application/octet-stream: {}, text/plain: {} }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/CrossOrigin" }
        "503": { $ref: "#/components/responses/Unavailable" }

components:
  securitySchemes:
    adminToken: { type: http, scheme: bearer, description: "A line of the node's `--admin-token-file`, or else its `local-admin.token`." }

  parameters:
    topic:
      name: topic
      in: query
      required: true
      description: One topic, without wildcards.
      schema: { type: string, minLength: 1 }
    from:
      name: from
      in: query
      description: "`earliest`, an RFC 3339 time, a duration ago such as `10m`, or a token (exclusive)."
      schema: { type: string }
    last:
      name: last
      in: query
      description: Only the newest messages of each topic. A token from the middle of a replay overrides it.
      schema: { type: integer, minimum: 1, maximum: 1000000 }
    late:
      name: late
      in: query
      description: Leave out late messages.
      schema: { type: string, enum: [skip] }
    stale:
      name: stale
      in: query
      description: Answer from this node's state, without a quorum. It may lack acknowledged writes. An island's own writes show in records, and in histories and streams only after the heal.
      schema: { type: boolean, default: false }
    prefix: { name: prefix, in: query, description: Only the names that start with it., schema: { type: string } }
    after: { name: after, in: query, description: The `next` of the page before., schema: { type: string } }
    limit: { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1024, default: 1024 } }
    debug: { name: debug, in: query, description: "0 is for `go tool pprof`, and the others are text.", schema: { type: integer, enum: [0, 1, 2], default: 0 } }
    If-Match:
      name: If-Match
      in: header
      description: The value must have one of these ETags or, with `*`, exist. A weak tag never matches.
      schema: { type: string }
    If-None-Match:
      name: If-None-Match
      in: header
      description: The value must have none of these ETags or, with `*`, not exist.
      schema: { type: string }

  headers:
    ETag:
      description: The version, in quotes.
      required: true
      schema: { type: string }

  responses:
    Written:
      description: A quorum has the write.
      headers: { ETag: { $ref: "#/components/headers/ETag" } }
      content: { application/json: { schema: { $ref: "#/components/schemas/Receipt" } } }
    BadRequest:
      description: A parameter, a token or the body is wrong.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Unauthorized:
      description: The node has an admin token, and the request does not.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    CrossOrigin:
      description: The node has no admin token, and the request is from a page of another origin, or for a host name other than localhost.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    TooSlow:
      description: The body did not arrive in time.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Gone:
      description: Retention has dropped part of the answer, or the token is from another cluster.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    ConditionFailed:
      description: "`If-Match` or `If-None-Match` does not hold."
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    TooLarge:
      description: The body, or the merged value, is larger than `--max-packet-size`.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Unreadable:
      description: This node cannot read what the answer needs. Another node may.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Unavailable:
      description: |
        The node is starting, stopping, busy or without a quorum, or its origin log is full. It is
        busy if too many reads of the route wait, or if this one has had no turn within 10 s. An
        island answers only publishes and stale reads. A write may yet take effect if the error
        says that its outcome is unknown.
      headers:
        Retry-After: { required: true, schema: { type: integer } }
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: { type: string, description: "The cause, for people." }
        costs: { type: array, items: { type: string }, description: "What the request would give up, if it needs `force`." }
    Health:
      type: object
      required: [alive]
      properties:
        alive: { type: boolean }
    Readiness:
      type: object
      required: [ready]
      properties:
        ready: { type: boolean }
    Receipt:
      type: object
      required: [ack]
      properties:
        ack: { type: string, enum: [quorum, local], description: What the answer waited for. The other fields need a quorum. }
        version: { type: string }
        position: { type: integer }
        token: { type: string, description: Resumes after this message. }
    History:
      type: object
      required: [messages, token]
      properties:
        messages: { type: array, items: { $ref: "#/components/schemas/Message" } }
        next: { type: string, description: "The `from` of the next page. The last page has none." }
        token: { type: string, description: "Resumes after this page, even an empty one." }
    Message:
      type: object
      required: [payload, version, origin, late, retain, position, time, token]
      properties:
        payload: { type: string, contentEncoding: base64 }
        version: { type: string, description: Versions sort as text. }
        origin: { type: string, description: "The node and incarnation that took it, or `will`." }
        late: { type: boolean, description: Its topic already had a newer message. }
        retain: { type: boolean, description: It was published as a retained write. }
        superseded: { type: boolean, description: "A retained write that lost to a newer one. Absent when false." }
        position: { type: integer, description: Its place in the cluster log. }
        time: { type: string, format: date-time, description: When it was committed. }
        token: { type: string, description: Resumes after this message. }
    Event:
      allOf:
        - $ref: "#/components/schemas/Message"
        - type: object
          required: [topic, replay]
          properties:
            topic: { type: string }
            replay: { type: boolean, description: It was committed before this request. }
    Status:
      type: object
      required: [node, incarnation, generation, release, ack, ready, leader, term, position, index, connections, sessions, island, origin_log, snapshots_installed, members, retention, rules]
      properties:
        node: { type: string }
        incarnation: { type: string, description: The random name of this run of the node. }
        generation: { type: string, description: "The random name of the cluster, or empty until the node has one." }
        release: { type: string }
        ack: { type: string, enum: [quorum, local] }
        ready: { type: boolean }
        problem: { type: string, description: Why the node is not ready. }
        leader: { type: string, description: "A node's name, or empty." }
        term: { type: integer, description: Rises with every election and hand-over. }
        position: { type: integer, description: The last message that this node has applied. }
        index: { type: integer, description: The last commit that this node has applied. }
        connections: { type: integer, description: Its MQTT clients. }
        sessions: { type: integer, description: "The cluster's sessions, connected or not." }
        clock_offset_seconds: { type: number, description: "How far its clock is ahead of the cluster's time. Absent within ten seconds." }
        damage: { type: string, description: "What the only voter has found damaged in its store. Absent unless it has; any other node stops." }
        reload_problem: { type: string, description: Why the last reload changed nothing. Absent unless it failed. }
        island: { type: boolean, description: "True from a cut under `--ack local` until the cluster has all that the node took meanwhile." }
        origin_log: { $ref: "#/components/schemas/OriginLog" }
        snapshots_installed: { type: integer, description: Since it started. }
        members: { type: array, items: { $ref: "#/components/schemas/Member" } }
        retention: { $ref: "#/components/schemas/Retention" }
        rules: { $ref: "#/components/schemas/Rules" }
    Rules:
      type: object
      required: [level, supported, held_by]
      properties:
        level: { type: integer, description: "The cluster's rules level. It rises once every member supports a higher one." }
        supported: { type: integer, description: "The highest level that this node's release knows." }
        held_by: { type: array, items: { type: string }, description: "The members that keep `level` below `supported`: they run an older release, or do not answer." }
    Reload:
      type: object
      required: [reloaded]
      properties:
        reloaded: { type: string, description: The node's name. }
    Removal:
      type: object
      required: [node, members]
      properties:
        node: { type: string }
        members: { type: array, items: { type: string }, description: Those that are left. }
    OriginLog:
      type: object
      required: [unshipped, oldest_seconds, bytes, limit_bytes, lost]
      properties:
        unshipped: { type: integer, description: Entries that the node has taken and not yet seen committed. }
        oldest_seconds: { type: number, description: "The age of the oldest of them, or 0." }
        bytes: { type: integer, description: "The size of the node's origin logs on disk. Some of that may be shipped already." }
        limit_bytes: { type: integer, description: "`--origin-log-size`, at which the node stops acknowledging under `--ack local`." }
        lost: { type: integer, description: "Entries that this node's origins have lost. `/v1/origins` has the ranges." }
    Member:
      type: object
      required: [node, address, voter, alive]
      properties:
        node: { type: string }
        address: { type: string }
        voter: { type: boolean }
        alive: { type: boolean }
    Members:
      type: object
      required: [leader, members]
      properties:
        leader: { type: string }
        members: { type: array, items: { $ref: "#/components/schemas/MemberReport" } }
    MemberReport:
      allOf:
        - $ref: "#/components/schemas/Member"
        - type: object
          required: [state, local_ack]
          properties:
            state: { type: string, enum: [ready, not-ready, island, silent], description: A silent member has no figures. }
            local_ack: { type: boolean, description: "It has served clients under `--ack local`, so if it is silent it may be an island." }
            problem: { type: string, description: Why it is not ready. }
            position: { type: integer }
            lag: { type: integer, description: Messages behind the furthest member that has answered. }
            connections: { type: integer }
            unshipped: { type: integer, description: Entries that it has taken and not yet seen committed. }
    Retention:
      type: object
      required: [age_seconds, size_bytes, floor_position, log_bytes, carried_owed_bytes, carried_value_bytes, lost, holding_tombstones]
      properties:
        age_seconds: { type: number, description: "This node's `--retention-age`. The leader's decides." }
        size_bytes: { type: integer, description: "This node's `--retention-size`. The leader's decides." }
        floor_position: { type: integer, description: "The last message that can no longer be replayed, or 0." }
        floor_time: { type: string, format: date-time, description: When that message was committed. }
        log_bytes: { type: integer, description: The size of the log. }
        carried_owed_bytes: { type: integer, description: Kept beyond the log for sessions and groups. }
        carried_value_bytes: { type: integer, description: Kept beyond the log as retained values. }
        lost: { type: integer, description: "Owed messages that were dropped, once for each session or group." }
        holding_tombstones: { type: array, items: { type: string }, description: "Members that may yet ship an old write, so that tombstones are kept." }
    Digest:
      type: object
      required: [position, index, digest]
      properties:
        position: { type: integer }
        index: { type: integer }
        digest: { type: string }
    Origins:
      type: object
      required: [origins]
      properties:
        origins: { type: array, items: { $ref: "#/components/schemas/Origin" } }
    Origin:
      type: object
      required: [node, incarnation, applied, duplicates, held, refused, gaps, sealed, lost, alive]
      properties:
        node: { type: string }
        incarnation: { type: string }
        applied: { type: integer, description: No entry at or below this number is applied again. }
        duplicates: { type: integer, description: Entries that arrived again and were skipped. }
        held: { type: integer, description: Entries that wait for earlier ones. }
        refused: { type: integer, description: Entries that met a full gap buffer or a seal. }
        gaps: { type: array, items: { $ref: "#/components/schemas/Range" }, description: What the held entries wait for. }
        sealed: { type: boolean, description: The origin has ended. }
        lost: { type: array, items: { $ref: "#/components/schemas/Range" }, description: "What was damaged on its disk, or missing when it ended." }
        alive: { type: boolean, description: "It is not sealed, and this node hears from its node." }
    Seal:
      type: object
      required: [origin, already, costs]
      properties:
        origin: { $ref: "#/components/schemas/Origin" }
        already: { type: boolean, description: "It was sealed before, and nothing has changed." }
        costs: { type: array, items: { type: string }, description: "What the seal has given up, for people." }
    Range:
      type: object
      required: [first, last]
      properties:
        first: { type: integer }
        last: { type: integer }
    Sessions:
      type: object
      required: [sessions]
      properties:
        sessions: { type: array, items: { $ref: "#/components/schemas/SessionSummary" } }
        next: { type: string, description: "The `after` of the next page. The last page has none." }
    SessionSummary:
      type: object
      required: [client, born, state, node, since, expiry_seconds, lost]
      properties:
        client: { type: string }
        born: { type: string, description: "Names this session among the client's. A resume keeps it." }
        state: { type: string, enum: [connected, offline] }
        node: { type: string, description: "Where the client is connected, or last was." }
        node_lost: { type: boolean, description: "The client counts as connected, but its node has been declared lost. It may be on an island." }
        since: { type: string, format: date-time, description: When it connected or left. }
        last_left:
          type: string
          enum: [disconnected, dropped, timed-out, taken-over, not-allowed, over-limit, rejected, node-stopped, node-unavailable, node-lost]
          description: Why the last connection that has ended did so. A resume keeps it.
        owner: { type: string, description: The user whom it belongs to. }
        expiry_seconds: { type: integer, description: "How long it outlasts its connection. 4294967295 is for ever." }
        expires: { type: string, format: date-time, description: When an offline session will end. }
        lost: { type: integer, description: "Owed messages that retention has dropped, and that the client has not yet been told of." }
    Session:
      allOf:
        - $ref: "#/components/schemas/SessionSummary"
        - type: object
          required: [subscriptions, carried, carried_bytes]
          properties:
            producer: { type: string, description: The numbered producer that its connection is. }
            subscriptions: { type: array, items: { $ref: "#/components/schemas/Subscription" } }
            cursor: { type: integer, description: "The position up to which it has been served. Absent, like the next three, if `expiry_seconds` is 0." }
            in_flight: { type: integer, description: Deliveries that are not complete. }
            owed: { type: integer, description: "QoS 1 and 2 messages above the cursor, without shared groups, replays and retained values." }
            owed_more: { type: boolean, description: "The count stopped early, so `owed` is a lower bound." }
            carried: { type: integer, description: Messages that are kept for it beyond the log. }
            carried_bytes: { type: integer }
            will: { $ref: "#/components/schemas/Will" }
    Subscription:
      type: object
      required: [filter, qos, start]
      properties:
        filter: { type: string }
        qos: { type: integer }
        start: { type: integer, description: The last position that it is not owed. }
    Will:
      type: object
      required: [topic, delay_seconds]
      properties:
        topic: { type: string }
        delay_seconds: { type: integer }
        due: { type: string, format: date-time, description: "When it will be published, if the client has left." }
    Topics:
      type: object
      required: [topics]
      properties:
        topics: { type: array, items: { $ref: "#/components/schemas/Topic" } }
        next: { type: string, description: "The `after` of the next page. The last page has none." }
    Topic:
      type: object
      required: [name, branch]
      properties:
        name: { type: string }
        branch: { type: boolean, description: "It stands for the topics that start with `name`. Give that as `prefix` to list them." }
        value: { $ref: "#/components/schemas/Value" }
        unreadable: { type: boolean, description: It has a value that this node cannot read. }
    Value:
      type: object
      required: [preview, size, version]
      properties:
        preview: { type: string, contentEncoding: base64, description: The first 256 bytes. }
        size: { type: integer }
        version: { type: string }
    Groups:
      type: object
      required: [groups]
      properties:
        groups: { type: array, items: { $ref: "#/components/schemas/GroupSummary" } }
        next: { type: string, description: "The `after` of the next page. The last page has none." }
    GroupSummary:
      type: object
      required: [group, ordered, subscribers, holders, cursor, carried, lost]
      properties:
        group: { type: string, description: "`$share/name/filter`." }
        ordered: { type: boolean, description: Each topic stays in one lane. }
        subscribers: { type: integer, description: "Sessions, connected or not." }
        holders: { type: integer, description: Connections that have a lane. }
        cursor: { type: integer, description: The lowest cursor of a lane. }
        carried: { type: integer, description: Messages that are kept for it beyond the log. }
        lost: { type: integer, description: "Owed messages that retention has dropped, and that no member has been told of." }
    Group:
      allOf:
        - $ref: "#/components/schemas/GroupSummary"
        - type: object
          required: [owed, members, lanes]
          properties:
            owed: { type: integer, description: The sum over the lanes. }
            owed_more: { type: boolean, description: "The count stopped early, so each `owed` is a lower bound." }
            members: { type: array, items: { $ref: "#/components/schemas/GroupMember" } }
            lanes: { type: array, items: { $ref: "#/components/schemas/Lane" } }
    GroupMember:
      type: object
      required: [client, node, lanes, stalled, leaving]
      properties:
        client: { type: string }
        node: { type: string }
        lanes: { type: integer, description: How many it holds. }
        stalled: { type: boolean, description: "It has stopped acknowledging, and gives up its lanes." }
        leaving: { type: boolean, description: "It has unsubscribed, and finishes what it has." }
    Lane:
      type: object
      required: [moving, cursor, in_flight, owed]
      properties:
        member: { type: integer, description: "Its holder, as an index into `members`. A free lane has none." }
        moving: { type: boolean, description: Its holder has been asked to hand it over. }
        cursor: { type: integer, description: "The position up to which it has been served, as last committed." }
        in_flight: { type: integer, description: Messages at or below the cursor that are not yet acknowledged. }
        owed: { type: integer, description: QoS 1 and 2 messages above the cursor. }
