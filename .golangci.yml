version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports run one way, as the map in docs/architecture.md shows. Tests may import anything.
    depguard:
      rules:
        platform:
          list-mode: lax
          files: ["${config-path}/internal/platform/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        model:
          list-mode: lax
          files: ["${config-path}/internal/model/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        protocol:
          list-mode: lax
          files: ["${config-path}/internal/protocol/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        auth:
          list-mode: lax
          files: ["${config-path}/internal/auth/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/internal/auth
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        store:
          list-mode: lax
          files: ["${config-path}/store/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/store
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        replication:
          list-mode: lax
          files: ["${config-path}/replication/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/replication
            - github.com/braidmq/braidmq/store
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
        mqttbridge:
          list-mode: lax
          files: ["${config-path}/mqttbridge/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/mqttbridge
            - github.com/braidmq/braidmq/store
            - github.com/braidmq/braidmq/internal/auth
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        session:
          list-mode: lax
          files: ["${config-path}/mqttbridge/internal/session/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/internal/auth/acl
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: a session only decides and the codec encodes }
        client:
          list-mode: lax
          files: ["${config-path}/client/**", "${config-path}/internal/bench/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/client
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/mochi-mqtt, desc: only mqttbridge knows packets }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        node:
          list-mode: lax
          files: ["${config-path}/node/**", "${config-path}/internal/dashboard/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/node
            - github.com/braidmq/braidmq/mqttbridge
            - github.com/braidmq/braidmq/replication
            - github.com/braidmq/braidmq/store
            - github.com/braidmq/braidmq/internal/auth
            - github.com/braidmq/braidmq/internal/dashboard
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
        cmd:
          list-mode: lax
          files: ["${config-path}/cmd/**", "!$test"]
          allow:
            - github.com/braidmq/braidmq/cmd/
            - github.com/braidmq/braidmq/node
            - github.com/braidmq/braidmq/client
            - github.com/braidmq/braidmq/internal/auth
            - github.com/braidmq/braidmq/internal/bench
            - github.com/braidmq/braidmq/internal/dashboard
            - github.com/braidmq/braidmq/internal/protocol/
            - github.com/braidmq/braidmq/internal/model/
            - github.com/braidmq/braidmq/internal/platform/
          deny:
            - { pkg: github.com/braidmq/braidmq/, desc: it is not below this layer }
            - { pkg: github.com/hashicorp/raft, desc: only replication knows Raft }
    exhaustive:
      default-signifies-exhaustive: true
    misspell:
      ignore-rules:
        - mosquitto
  exclusions:
    # An unchecked Close of something only read, or an unchecked print, loses nothing.
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
