# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  # Two hosts report one wrong job, which is mended after 10 minutes.
  - interval: 1m
    input_series:
      - series: eclusa_job_health{application="plant",name="state",role="delivery",state="wrong",instance="a"}
        values: 1+0x10 0+0x10
      - series: eclusa_job_health{application="plant",name="state",role="delivery",state="wrong",instance="b"}
        values: 1+0x10 0+0x10
      - series: eclusa_application_health{application="plant",state="wrong"}
        values: 1+0x20
      - series: eclusa_backlog_age_seconds{application="plant",name="state",role="delivery"}
        values: 600+60x20
    alert_rule_test:
      - { alertname: EclusaJobWrong, eval_time: 4m }
      - alertname: EclusaJobWrong
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, application: plant, name: state, role: delivery }
            exp_annotations:
              summary: plant/state is wrong; eclusa status says why
      - { alertname: EclusaJobWrong, eval_time: 12m }
      - { alertname: EclusaApplicationWrong, eval_time: 8m }
      - alertname: EclusaApplicationWrong
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, application: plant }
            exp_annotations:
              summary: plant is wrong, though none of its jobs is
      - { alertname: EclusaBacklogOld, eval_time: 5m }
      - alertname: EclusaBacklogOld
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, application: plant, name: state, role: delivery }
            exp_annotations:
              summary: A message of plant/state has waited 15 minutes

  - interval: 1m
    input_series:
      - series: up{job="eclusa",instance="a"}
        values: 1+0x5 0+0x5
      - series: eclusa_host_health{state="wrong",instance="b"}
        values: 0+0x5 1+0x5
      - series: eclusa_rollbacks_total{application="plant",plugin="acme"}
        values: _x5 1+0x90
    alert_rule_test:
      - { alertname: EclusaDown, eval_time: 5m }
      - alertname: EclusaDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: eclusa, instance: a }
            exp_annotations:
              summary: a does not answer
      - alertname: EclusaHostWrong
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, state: wrong, instance: b }
            exp_annotations:
              summary: The store of b is full or unfit, lacks its key, or holds stranded messages
      - alertname: EclusaRolledBack
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, application: plant, plugin: acme }
            exp_annotations:
              summary: acme was rolled back in plant
      - { alertname: EclusaRolledBack, eval_time: 80m }
