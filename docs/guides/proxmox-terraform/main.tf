terraform {
  required_version = ">= 1.4"

  required_providers {
    proxmox = {
      source  = "bpg/proxmox"
      version = "~> 0.111.1"
    }
  }
}

# The API token comes from PROXMOX_VE_API_TOKEN, which joinagent-control reads too.
provider "proxmox" {
  endpoint = var.proxmox_url

  # Snippets are uploaded over SSH.
  ssh {
    agent    = true
    username = "root"
  }
}

resource "proxmox_virtual_environment_file" "vendor_data" {
  node_name    = var.proxmox_node
  datastore_id = var.snippet_storage
  content_type = "snippets"

  source_raw {
    file_name = "joinagent-workers.yaml"
    data = templatefile("${path.module}/vendor-data.yaml.tftpl", {
      server       = var.server
      token        = var.token
      fleet_secret = var.fleet_secret
      zone         = var.proxmox_node
    })
  }
}

resource "proxmox_virtual_environment_vm" "worker" {
  for_each = var.workers

  name      = each.key
  node_name = var.proxmox_node
  pool_id   = var.pool

  clone {
    vm_id = var.template_id
  }

  agent {
    enabled = true

    # A VM that gets no address should be explained by the watch, not waited for here.
    wait_for_ip {
      disabled = true
    }
  }

  initialization {
    datastore_id        = var.disk_storage
    vendor_data_file_id = proxmox_virtual_environment_file.vendor_data.id
    upgrade             = false

    ip_config {
      ipv4 {
        address = "dhcp"
      }
    }

    user_account {
      username = "ops"
      keys     = var.ssh_keys
    }
  }

  lifecycle {
    # Otherwise an edit of the snippet, such as a new token, replaces every worker.
    ignore_changes = [initialization[0].vendor_data_file_id]
  }
}

# A resource of its own, so that a failed join taints the watch and leaves the VM.
resource "terraform_data" "joined" {
  for_each = var.workers

  triggers_replace = proxmox_virtual_environment_vm.worker[each.key].id

  provisioner "local-exec" {
    command = "joinagent-control watch --proxmox \"$URL\" --vm \"$VM\""
    environment = {
      URL = var.proxmox_url
      VM  = proxmox_virtual_environment_vm.worker[each.key].vm_id
    }
  }
}
