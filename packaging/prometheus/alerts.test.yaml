rule_files: [alerts.yaml]
tests:
  - name: a fault fires, and clears when its VMs are destroyed
    interval: 1m
    input_series:
      - {series: 'joinagent_faults{code="token-rejected"}', values: 3x15 0x60}
      - {series: 'joinagent_faults_silent{code="token-rejected"}', values: _x16 3x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: JoinagentFault}
      - eval_time: 12m
        alertname: JoinagentFault
        exp_alerts:
          - exp_labels: {code: token-rejected, severity: warning}
            exp_annotations: {summary: "Machines with the fault token-rejected: 3"}
      - {eval_time: 20m, alertname: JoinagentFault}
      - eval_time: 20m
        alertname: JoinagentMachinesDieFailing
        exp_alerts:
          - exp_labels: {code: token-rejected, severity: critical}
            exp_annotations: {summary: 3 machines stopped reporting with token-rejected in half an hour}
      - {eval_time: 60m, alertname: JoinagentMachinesDieFailing}
