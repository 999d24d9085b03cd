//! A clone with no drive gets everything from SMBIOS. Then fw_cfg and a FAT config drive have a turn.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{AS_NOBODY, config_without_token, joins_cleanly};
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

const TOKEN_FILE: &str = "/run/credentials/@system/joinagent.token";

const MAKE_CONFIG_DRIVE: &str = r#"
busybox mkdosfs -n CONFIG-2 /dev/vdb
mount /dev/vdb /mnt
mkdir -p /mnt/openstack/latest
echo '{"uuid": "1", "hostname": "on-fat.novalocal"}' >/mnt/openstack/latest/meta_data.json
cat >/mnt/openstack/latest/user_data <<END
#cloud-config
write_files: [{path: /etc/joinagent/config.d/fat.yaml, content: "guard: repair"}]
END
umount /mnt
udevadm trigger --settle /dev/vdb
systemctl restart joinagent
joinagent wait"#;

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    let config = BASE64_STANDARD.encode(config_without_token(&token));
    let config = format!("type=11,value=io.systemd.credential.binary:joinagent.config={config}");
    let secret = format!("type=11,value=io.systemd.credential:joinagent.token={}", token.value());
    let tables = ["-smbios", "type=1,serial=ds=nocloud;h=worker-1", "-smbios", &config, "-smbios", &secret];
    let vm = lab.boot(VmSpec::new("worker-1").extra_disk(64).qemu_arguments(&tables))?;

    joins_cleanly(lab, &vm, &token, TOKEN_FILE)?;
    ensure_eq!(vm.run("find /etc/joinagent -type f")?, "");
    ensure!(shown(&vm, "")?.contains(TOKEN_FILE), "root does not see the daemon's layers");
    ensure!(!shown(&vm, AS_NOBODY)?.contains("source: platform"), "anyone sees the credentials");

    vm.run(MAKE_CONFIG_DRIVE)?;
    ensure!(shown(&vm, "")?.contains("guard: repair"), "the FAT drive's file has not arrived");
    ensure_eq!(vm.status()?.node.as_deref(), Some(vm.name()));
    lab.note("a FAT config drive is read, and does not rename a joined node");
    vm.power_off();

    let by_fw_cfg = ["-fw_cfg", "name=opt/io.systemd.credentials/joinagent.config,string=deadline: 42m"];
    let other = lab.boot(VmSpec::new("worker-2").qemu_arguments(&by_fw_cfg))?;
    ensure!(shown(&other, "")?.contains("deadline: 42m"), "the credential in fw_cfg is not seen");
    Ok(())
}

fn shown(vm: &Vm, prefix: &str) -> Result<String> {
    vm.run(&format!("{prefix} joinagent config show"))
}
