# The template's whole configuration. Both addresses in this guide are examples.
cluster:
  from_control: true
control:
  url: https://192.0.2.9:8470
  ca_file: /etc/joinagent/control-ca.pem
