variable "proxmox_url" {
  description = "Such as https://pve.example.com:8006/"
  type        = string
}

variable "proxmox_node" {
  description = "The Proxmox node that has the template, and gets the workers"
  type        = string
}

variable "template_id" {
  type = number
}

variable "snippet_storage" {
  description = "A storage with the content type Snippets"
  type        = string
  default     = "local"
}

variable "disk_storage" {
  description = "Where each worker's cloud-init drive goes"
  type        = string
  default     = "local-lvm"
}

variable "pool" {
  description = "An existing pool, on which the API token may read the guests' status"
  type        = string
  default     = "kubernetes"
}

variable "workers" {
  description = "The names of the VMs, and so of the Nodes"
  type        = set(string)
  default     = ["worker-1", "worker-2", "worker-3"]
}

variable "ssh_keys" {
  type    = list(string)
  default = []
}

variable "server" {
  description = "Such as https://192.0.2.10:6443"
  type        = string
}

variable "token" {
  description = "The cluster's join token, in its long form: K10..."
  type        = string
  sensitive   = true
}

variable "fleet_secret" {
  description = "Random text from which node passwords are derived; never change it"
  type        = string
  sensitive   = true
}
