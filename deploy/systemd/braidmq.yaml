# /etc/braidmq/braidmq.yaml, the same on every machine. The keys are the flags of braidmq serve.
# A change here needs a restart. A change to a file that is named here needs a reload.
data: /var/lib/braidmq

# Put your machines here. For a single node, delete both lines.
join: [n1.example.com:7883, n2.example.com:7883, n3.example.com:7883]
expect: 3

# The node is named after its machine, and peers dial that name. If they cannot resolve it, give
# each machine an "advertise" of its own, such as 10.0.0.1:7883.
cluster: 0.0.0.0:7883

mqtt: 0.0.0.0:1883
password-file: /etc/braidmq/passwords.txt
acl-file: /etc/braidmq/acl.txt

# mqtts: 0.0.0.0:8883
# tls-cert: /etc/braidmq/cert.pem
# tls-key: /etc/braidmq/key.pem

# For a Prometheus or a browser on another machine, this or https must be 0.0.0.0.
http: 127.0.0.1:8080
admin-token-file: /etc/braidmq/admin.token
