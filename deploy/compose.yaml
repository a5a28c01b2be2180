# A cluster of three on one machine. docs/deploy.md says how to make the image and ./secrets.
name: braidmq

x-node: &node
  image: braidmq
  # It is built from this repository. One of that name in a registry is somebody else's.
  pull_policy: never
  # A node takes its name, and the address that it gives its peers, from its host name.
  environment:
    BRAIDMQ_JOIN: n1:7883,n2:7883,n3:7883
    BRAIDMQ_EXPECT: "3"
    BRAIDMQ_PASSWORD_FILE: /run/secrets/passwords.txt
    BRAIDMQ_ACL_FILE: /acl/acl.txt
    BRAIDMQ_ADMIN_TOKEN_FILE: /run/secrets/admin.token
    BRAIDMQ_CLUSTER_KEY_FILE: /run/secrets/cluster.key
  secrets: [passwords.txt, admin.token, cluster.key]
  # Not unless-stopped: after a reload by "docker compose kill -s HUP" that would leave the nodes down at the next boot.
  restart: always
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 524288

# The ACL is mounted as a directory. A file that is mounted alone keeps its old text if an editor replaces it.
# The ports are open to this machine only, since passwords cross them unencrypted.
services:
  n1:
    <<: *node
    hostname: n1
    ports: ["127.0.0.1:1891:1883", "127.0.0.1:8091:8080"]
    volumes: ["n1:/data", "./acl:/acl:ro"]
  n2:
    <<: *node
    hostname: n2
    ports: ["127.0.0.1:1892:1883", "127.0.0.1:8092:8080"]
    volumes: ["n2:/data", "./acl:/acl:ro"]
  n3:
    <<: *node
    hostname: n3
    ports: ["127.0.0.1:1893:1883", "127.0.0.1:8093:8080"]
    volumes: ["n3:/data", "./acl:/acl:ro"]

volumes:
  n1:
  n2:
  n3:

secrets:
  passwords.txt:
    file: ./secrets/passwords.txt
  admin.token:
    file: ./secrets/admin.token
  cluster.key:
    file: ./secrets/cluster.key
