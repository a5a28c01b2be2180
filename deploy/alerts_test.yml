# Each alert is quiet at five minutes, before its fault, and fires at 24 for n1 alone.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="braidmq",instance="n1"}', values: 1x5 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQDown}
      - eval_time: 24m
        alertname: BraidMQDown
        exp_alerts:
          - exp_labels: {instance: n1, job: braidmq, severity: warning}
            exp_annotations:
              summary: n1 does not answer scrapes
              description: >-
                Start the node. If it has exited, its last line says why. If it runs, check the scrape's token.

  - interval: 1m
    input_series:
      - {series: 'braidmq_ready{instance="n1"}', values: 1x5 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQNotReady}
      - eval_time: 24m
        alertname: BraidMQNotReady
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: n1 acknowledges nothing
              description: >-
                Run "braidmq status" on it: the problem that it names is the cause.

  - interval: 1m
    input_series:
      - {series: 'braidmq_has_leader{instance="n1"}', values: 1x5 0x20}
      - {series: 'braidmq_island{instance="n1"}', values: 0x25}
      - {series: 'braidmq_has_leader{instance="site"}', values: 0x25}
      - {series: 'braidmq_island{instance="site"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQNoLeader}
      - eval_time: 24m
        alertname: BraidMQNoLeader
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: n1 hears from no leader
              description: >-
                If one node says so, mend its link to the cluster ports. If all do, bring back a majority of the voters, and
                recover only if their disks are gone.

  - interval: 1m
    input_series:
      - {series: 'braidmq_leader_changes_total{instance="n1"}', values: 1x5 2+1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQLeaderFlapping}
      - eval_time: 24m
        alertname: BraidMQLeaderFlapping
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 keeps changing leaders
              description: >-
                Look for a slow disk in braidmq_raft_append_seconds, a starved CPU, or a lossy link between the voters.

  - interval: 1m
    input_series:
      - {series: 'braidmq_member_alive{member="n3",instance="n1"}', values: 1x5 0x20}
      - {series: 'braidmq_is_leader{instance="n1"}', values: 1x25}
      - {series: 'braidmq_member_alive{member="n3",instance="n2"}', values: 0x25}
      - {series: 'braidmq_is_leader{instance="n2"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQMemberDown}
      - eval_time: 24m
        alertname: BraidMQMemberDown
        exp_alerts:
          - exp_labels: {instance: n1, member: n3, severity: warning}
            exp_annotations:
              summary: The leader does not hear from n3
              description: >-
                Start that node or mend its link. If it is gone for good, replace or remove it.

  - interval: 1m
    input_series:
      - {series: 'braidmq_island{instance="n1"}', values: 0x5 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQIsland}
      - eval_time: 24m
        alertname: BraidMQIsland
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 is an island
              description: >-
                Mend its link. Until then, what it acknowledges is on its disk alone: do not wipe it.

  - interval: 1m
    input_series:
      - {series: 'braidmq_unshipped_oldest_seconds{instance="n1"}', values: 0x5 60+60x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQUnshippedOld}
      - eval_time: 24m
        alertname: BraidMQUnshippedOld
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 has entries that the cluster has lacked for over ten minutes
              description: >-
                Mend its link. If that is up, it is too slow for what the site publishes.

  - interval: 1m
    input_series:
      - {series: 'braidmq_origin_log_bytes{instance="n1"}', values: 80x5 81x20}
      - {series: 'braidmq_origin_log_limit_bytes{instance="n1"}', values: 100x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQOriginLogNearLimit}
      - eval_time: 24m
        alertname: BraidMQOriginLogNearLimit
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: n1 will soon stop acknowledging, as its origin log fills
              description: >-
                Mend its link, or restart it with a larger --origin-log-size.

  - interval: 1m
    input_series:
      - {series: 'braidmq_disk_full{instance="n1"}', values: 0x5 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQDiskFull}
      - eval_time: 24m
        alertname: BraidMQDiskFull
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: n1 has a full disk, and turns its clients away
              description: >-
                Make space, and then lower --retention-size. The node goes on by itself.

  - interval: 1m
    input_series:
      - {series: 'braidmq_damaged{instance="n1"}', values: 0x5 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQDamaged}
      - eval_time: 24m
        alertname: BraidMQDamaged
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: n1 is the only voter, and its store is damaged
              description: >-
                If it has a member that is up to date, remove the damaged node. If not, restore a backup.

  - interval: 1m
    input_series:
      - {series: 'braidmq_gap_entries{instance="n1"}', values: 0x5 2x20}
      - {series: 'braidmq_is_leader{instance="n1"}', values: 1x25}
      - {series: 'braidmq_gap_entries{instance="n2"}', values: 2x25}
      - {series: 'braidmq_is_leader{instance="n2"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQGap}
      - eval_time: 24m
        alertname: BraidMQGap
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: Entries are held behind a gap in an origin
              description: >-
                Run "braidmq origin list". Bring back the node that it names first, or seal that origin if it is gone for
                good.

  - interval: 1m
    input_series:
      - {series: 'braidmq_lost_entries{instance="n1"}', values: 3x15 5x10}
      - {series: 'braidmq_is_leader{instance="n1"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQEntriesLost}
      - eval_time: 24m
        alertname: BraidMQEntriesLost
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: An origin has lost entries for good
              description: >-
                Run "braidmq origin list". Under --ack quorum they were never acknowledged. Under --ack local, look in the log
                of their node for damage.

  - interval: 1m
    input_series:
      - {series: 'braidmq_lost_messages_total{instance="n1"}', values: 0x10 9x15}
      - {series: 'braidmq_is_leader{instance="n1"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQMessagesLost}
      - eval_time: 24m
        alertname: BraidMQMessagesLost
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: Retention has dropped messages that a subscriber was owed
              description: >-
                The node's log names the session or group. Bring its client back or delete the session, or raise
                --retention-size.

  - interval: 1m
    input_series:
      - {series: 'braidmq_dropped_deliveries_total{reason="too-large",instance="n1"}', values: 0x10 1x15}
      - {series: 'braidmq_dropped_deliveries_total{reason="offline",instance="n1"}', values: 0+9x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQDeliveriesTooLarge}
      - eval_time: 24m
        alertname: BraidMQDeliveriesTooLarge
        exp_alerts:
          - exp_labels: {instance: n1, reason: too-large, severity: warning}
            exp_annotations:
              summary: n1 drops messages that are too large for a subscriber
              description: >-
                The node's log names the client and the topic. Raise that client's Maximum Packet Size, or publish less at a
                time.

  - interval: 1m
    input_series:
      - {series: 'braidmq_clock_offset_seconds{instance="n1"}', values: 0x5 -40x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQClockOffset}
      - eval_time: 24m
        alertname: BraidMQClockOffset
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 disagrees with its cluster about the time
              description: >-
                Mend its time service. Nothing expires early meanwhile.

  - interval: 1m
    input_series:
      - {series: 'braidmq_reload_failed{instance="n1"}', values: 0x5 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQReloadFailed}
      - eval_time: 24m
        alertname: BraidMQReloadFailed
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 goes by older passwords, ACLs or certificates
              description: >-
                Run "braidmq status", mend the file that it names, and reload. Do not restart first: the node would not start.

  - interval: 1m
    input_series:
      - {series: 'braidmq_ack_seconds_bucket{le="0.5",instance="n1"}', values: 0+100x5 590+90x20}
      - {series: 'braidmq_ack_seconds_bucket{le="1",instance="n1"}', values: 0+100x26}
      - {series: 'braidmq_ack_seconds_bucket{le="+Inf",instance="n1"}', values: 0+100x26}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQSlowAcks}
      - eval_time: 24m
        alertname: BraidMQSlowAcks
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 takes over half a second to acknowledge
              description: >-
                Find the slow step: a disk in braidmq_raft_append_seconds or braidmq_origin_log_sync_seconds, the CPU in
                braidmq_apply_seconds, or else the link to the leader.

  - interval: 1m
    input_series:
      - {series: 'braidmq_connections{instance="n1"}', values: 90x5 91x20}
      - {series: 'braidmq_connections_limit{instance="n1"}', values: 100x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQConnectionsNearLimit}
      - eval_time: 24m
        alertname: BraidMQConnectionsNearLimit
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: n1 will soon refuse connections
              description: >-
                Add a node, or raise --max-connections and the limit on open files.

  - interval: 1m
    input_series:
      - {series: 'braidmq_queue_full_total{queue="origin-log",instance="n1"}', values: 0x5 600+600x20}
      - {series: 'braidmq_queue_full_total{queue="origin-log",instance="bursts"}', values: 0+1x25}
      - {series: 'braidmq_queue_full_total{queue="inboxes",instance="n1"}', values: 0+5x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQBackpressure}
      - eval_time: 24m
        alertname: BraidMQBackpressure
        exp_alerts:
          - exp_labels: {instance: n1, queue: origin-log, severity: warning}
            exp_annotations:
              summary: n1 keeps clients waiting at the queue origin-log
              description: >-
                They send more than the node can take, and nothing is dropped. For origin-log, find the slow step as for slow
                acknowledgements. For the others, spread the large packets over more nodes.

  - interval: 1m
    input_series:
      - {series: 'up{job="braidmq",instance="n1"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQAbsent}
      - eval_time: 24m
        alertname: BraidMQAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node answers scrapes
              description: >-
                Start the nodes, or mend the discovery of their addresses. The scrape job must be named braidmq.

  - interval: 1m
    input_series:
      - {series: 'braidmq_store_stalled{instance="n1"}', values: 0x5 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQStoreStalled}
      - eval_time: 24m
        alertname: BraidMQStoreStalled
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: n1 waits for its disk
              description: >-
                Look at its disk: the kernel log, and the state of the volume. Kill the node if it leads, so that another does.

  # Losses that a node finds as it starts, under a new address.
  - interval: 1m
    input_series:
      - {series: 'braidmq_lost_entries{instance="old"}', values: 3x2 stale}
      - {series: 'braidmq_lost_entries{instance="n1"}', values: _x20 5x5}
      - {series: 'braidmq_is_leader{instance="n1"}', values: _x20 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQEntriesLost}
      - eval_time: 24m
        alertname: BraidMQEntriesLost
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: An origin has lost entries for good
              description: >-
                Run "braidmq origin list". Under --ack quorum they were never acknowledged. Under --ack local, look in the log
                of their node for damage.

  - interval: 1m
    input_series:
      - {series: 'braidmq_lost_messages_total{instance="n1"}', values: _x20 9x5}
      - {series: 'braidmq_is_leader{instance="n1"}', values: _x20 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: BraidMQMessagesLost}
      - eval_time: 24m
        alertname: BraidMQMessagesLost
        exp_alerts:
          - exp_labels: {instance: n1, severity: critical}
            exp_annotations:
              summary: Retention has dropped messages that a subscriber was owed
              description: >-
                The node's log names the session or group. Bring its client back or delete the session, or raise
                --retention-size.
