# Prometheus alert rules for BraidMQ. docs/monitoring.md has the scrape job, which must be named braidmq.
# Test a change with: promtool test rules deploy/alerts_test.yml
groups:
  - name: braidmq
    rules:
      - alert: BraidMQDown
        expr: up{job="braidmq"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes'
          description: >-
            Start the node. If it has exited, its last line says why. If it runs, check the scrape's token.

      - alert: BraidMQAbsent
        expr: absent(up{job="braidmq"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No node answers scrapes'
          description: >-
            Start the nodes, or mend the discovery of their addresses. The scrape job must be named braidmq.

      - alert: BraidMQStoreStalled
        expr: braidmq_store_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} waits for its disk'
          description: >-
            Look at its disk: the kernel log, and the state of the volume. Kill the node if it leads, so that another does.

      - alert: BraidMQNotReady
        expr: braidmq_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} acknowledges nothing'
          description: >-
            Run "braidmq status" on it: the problem that it names is the cause.

      - alert: BraidMQNoLeader
        expr: braidmq_has_leader == 0 unless braidmq_island == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} hears from no leader'
          description: >-
            If one node says so, mend its link to the cluster ports. If all do, bring back a majority of the voters, and
            recover only if their disks are gone.

      - alert: BraidMQLeaderFlapping
        expr: increase(braidmq_leader_changes_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps changing leaders'
          description: >-
            Look for a slow disk in braidmq_raft_append_seconds, a starved CPU, or a lossy link between the voters.

      - alert: BraidMQMemberDown
        expr: braidmq_member_alive == 0 and on (job, instance) braidmq_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The leader does not hear from {{ $labels.member }}'
          description: >-
            Start that node or mend its link. If it is gone for good, replace or remove it.

      - alert: BraidMQIsland
        expr: braidmq_island == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is an island'
          description: >-
            Mend its link. Until then, what it acknowledges is on its disk alone: do not wipe it.

      - alert: BraidMQUnshippedOld
        expr: braidmq_unshipped_oldest_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has entries that the cluster has lacked for over ten minutes'
          description: >-
            Mend its link. If that is up, it is too slow for what the site publishes.

      - alert: BraidMQOriginLogNearLimit
        expr: braidmq_origin_log_bytes / braidmq_origin_log_limit_bytes > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} will soon stop acknowledging, as its origin log fills'
          description: >-
            Mend its link, or restart it with a larger --origin-log-size.

      - alert: BraidMQDiskFull
        expr: braidmq_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has a full disk, and turns its clients away'
          description: >-
            Make space, and then lower --retention-size. The node goes on by itself.

      - alert: BraidMQDamaged
        expr: braidmq_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is the only voter, and its store is damaged'
          description: >-
            If it has a member that is up to date, remove the damaged node. If not, restore a backup.

      - alert: BraidMQGap
        expr: braidmq_gap_entries > 0 and braidmq_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Entries are held behind a gap in an origin'
          description: >-
            Run "braidmq origin list". Bring back the node that it names first, or seal that origin if it is gone for
            good.

      - alert: BraidMQEntriesLost
        # Against what any node last said, since all may have been down meanwhile.
        expr: >-
          (braidmq_lost_entries and braidmq_is_leader == 1)
          > on (job) group_left () max by (job) (last_over_time(braidmq_lost_entries[1d] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: 'An origin has lost entries for good'
          description: >-
            Run "braidmq origin list". Under --ack quorum they were never acknowledged. Under --ack local, look in the log
            of their node for damage.

      - alert: BraidMQMessagesLost
        # A node that has just started may have counted some before its first scrape.
        expr: >-
          (increase(braidmq_lost_messages_total[15m]) > 0
          or (braidmq_lost_messages_total > 0 unless braidmq_lost_messages_total offset 15m))
          and braidmq_is_leader == 1
        labels: {severity: critical}
        annotations:
          summary: 'Retention has dropped messages that a subscriber was owed'
          description: >-
            The node's log names the session or group. Bring its client back or delete the session, or raise
            --retention-size.

      - alert: BraidMQDeliveriesTooLarge
        expr: increase(braidmq_dropped_deliveries_total{reason="too-large"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} drops messages that are too large for a subscriber'
          description: >-
            The node's log names the client and the topic. Raise that client's Maximum Packet Size, or publish less at a
            time.

      - alert: BraidMQClockOffset
        expr: braidmq_clock_offset_seconds != 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} disagrees with its cluster about the time'
          description: >-
            Mend its time service. Nothing expires early meanwhile.

      - alert: BraidMQReloadFailed
        expr: braidmq_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} goes by older passwords, ACLs or certificates'
          description: >-
            Run "braidmq status", mend the file that it names, and reload. Do not restart first: the node would not start.

      - alert: BraidMQSlowAcks
        expr: histogram_quantile(0.99, rate(braidmq_ack_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} takes over half a second to acknowledge'
          description: >-
            Find the slow step: a disk in braidmq_raft_append_seconds or braidmq_origin_log_sync_seconds, the CPU in
            braidmq_apply_seconds, or else the link to the leader.

      - alert: BraidMQConnectionsNearLimit
        expr: braidmq_connections / braidmq_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} will soon refuse connections'
          description: >-
            Add a node, or raise --max-connections and the limit on open files.

      - alert: BraidMQBackpressure
        expr: rate(braidmq_queue_full_total{queue=~"origin-log|large-packets|large-connects"}[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps clients waiting at the queue {{ $labels.queue }}'
          description: >-
            They send more than the node can take, and nothing is dropped. For origin-log, find the slow step as for slow
            acknowledgements. For the others, spread the large packets over more nodes.
