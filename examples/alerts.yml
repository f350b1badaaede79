# Alert rules for Prometheus, which is to scrape Eclusa as the job `eclusa` with a `view` token.
# Every host of a shared store reports the same gauges, so each rule takes the greatest.
groups:
  - name: eclusa
    rules:
      - alert: EclusaDown
        expr: up{job="eclusa"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: EclusaHostWrong
        expr: eclusa_host_health{state="wrong"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The store of {{ $labels.instance }} is full or unfit, lacks its key, or holds stranded messages"

      - alert: EclusaJobWrong
        expr: max by (application, name, role) (eclusa_job_health{state="wrong"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.application }}/{{ $labels.name }} is wrong; eclusa status says why"

      - alert: EclusaApplicationWrong
        expr: >
          max by (application) (eclusa_application_health{state="wrong"}) == 1
          unless max by (application) (eclusa_job_health{state="wrong"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.application }} is wrong, though none of its jobs is"

      # A queue that moves, but too slowly, has no problem to show.
      - alert: EclusaBacklogOld
        expr: max by (application, name, role) (eclusa_backlog_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.application }}/{{ $labels.name }} has waited 15 minutes"

      # The counter has no series before the first rollback.
      - alert: EclusaRolledBack
        expr: >
          increase(eclusa_rollbacks_total[1h]) > 0
          or (eclusa_rollbacks_total unless eclusa_rollbacks_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.plugin }} was rolled back in {{ $labels.application }}"
