# Example rules for the metrics of joinagent-control. A machine that has stopped reporting counts in no fault,
# so an alert clears when its VM is cured or destroyed.
groups:
  - name: joinagent
    rules:
      - alert: JoinagentFault
        expr: joinagent_faults > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Machines with the fault {{ $labels.code }}: {{ $value }}"
      # An autoscaler may destroy each VM before the rule above fires.
      - alert: JoinagentMachinesDieFailing
        expr: joinagent_faults_silent - (joinagent_faults_silent offset 30m or joinagent_faults_silent * 0) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} machines stopped reporting with {{ $labels.code }} in half an hour"
      - alert: JoinagentPodNetworkBroken
        expr: joinagent_pod_network{result="broken"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Ready machines whose pods cannot talk: {{ $value }}"
      - alert: JoinagentControlRefusesReports
        expr: joinagent_refusing_reports > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The control endpoint is full, or cannot store reports
      - alert: JoinagentControlInTrouble
        expr: joinagent_endpoint_trouble > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The control endpoint's {{ $labels.part }} has stopped; the fleet page says why"
