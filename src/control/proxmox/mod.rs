//! A small client of the Proxmox VE API.
