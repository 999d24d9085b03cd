# Names no server, so the agent stays idle until a clone is given one.
cluster:
  distribution: k3s
install:
  version: server
