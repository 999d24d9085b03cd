packer {
  required_plugins {
    proxmox = {
      source  = "github.com/hashicorp/proxmox"
      version = "~> 1.2.4"
    }
  }
}

variable "node" {
  description = "The Proxmox node to build on"
  type        = string
}

variable "base_id" {
  description = "A template of a Debian cloud image, with a cloud-init drive and qemu-guest-agent"
  type        = number
}

variable "package" {
  description = "The .deb of joinagent"
  type        = string
}

# The address and the login come from PROXMOX_URL, PROXMOX_USERNAME and PROXMOX_TOKEN.
source "proxmox-clone" "worker" {
  node         = var.node
  clone_vm_id  = var.base_id
  vm_name      = "k3s-template-1"
  task_timeout = "10m"

  # The plugin's defaults would replace the base's hardware.
  os              = "l26"
  cpu_type        = "x86-64-v2-AES"
  cores           = 2
  memory          = 4096
  scsi_controller = "virtio-scsi-single"
  serials         = ["socket"]

  network_adapters {
    model  = "virtio"
    bridge = "vmbr0"
  }

  ipconfig {
    ip = "dhcp"
  }

  cloud_init                          = true
  cloud_init_disk_type                = "scsi"
  cloud_init_storage_pool             = "local-lvm"
  cloud_init_disable_upgrade_packages = true

  ssh_username              = "debian"
  ssh_clear_authorized_keys = true
}

build {
  sources = ["source.proxmox-clone.worker"]

  # cloud-init may still hold apt's lock. It exits with 2 for mere warnings.
  provisioner "shell" {
    inline           = ["sudo cloud-init status --wait"]
    valid_exit_codes = [0, 2]
  }

  provisioner "file" {
    source      = var.package
    destination = "/var/tmp/joinagent.deb"
  }

  provisioner "file" {
    source      = "${path.root}/k3s.yaml"
    destination = "/var/tmp/k3s.yaml"
  }

  provisioner "shell" {
    script          = "${path.root}/provision.sh"
    execute_command = "sudo sh '{{ .Path }}'"
  }
}
