//! A stand-in for the Proxmox VE API, backed by the VMs of the lab.
