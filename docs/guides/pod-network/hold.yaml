# Keep pods off a new node until its pod network has passed the test.
verify: hold
# Let joinagent open ufw or firewalld to the cluster.
repairs: {firewall-blocks: true, kubelet-port-blocked: true}
