//! One user-data, gzipped MIME as Terraform makes it, joins a clone with cloud-init and one without.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{config_without_token, joins_cleanly};
use crate::cluster::Token;
use crate::process::{command, read, run, write};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

const NAME: &str = "worker-1";
const TOKEN_FILE: &str = "/etc/joinagent/token";
const FOREIGN_FILE: &str = "/etc/not-for-joinagent";
const META_DATA: &str = "instance-id: 1\n";

pub fn without_cloud_init(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    write_user_data(lab, &token)?;
    write(&lab.scratch.join("meta-data"), META_DATA)?;
    let arguments =
        ["-quiet", "-rock", "-joliet", "-volid", "cidata", "-o", "cd.iso", "user-data", "meta-data"];
    run(command("genisoimage").current_dir(&lab.scratch).args(arguments))?;
    // Proxmox's ide2. The initrd has no driver for it, so it appears while the system starts.
    let image = lab.scratch.join("cd.iso").to_string_lossy().replace(',', ",,");
    let cd_rom = format!("if=ide,index=2,media=cdrom,file={image}");
    let vm = lab.boot(VmSpec::new(NAME).qemu_arguments(&["-drive", &cd_rom]))?;

    joins_with_its_files(lab, &vm, &token)?;
    ensure_eq!(vm.run("readlink -f /dev/disk/by-label/cidata")?, "/dev/sr0");
    vm.run(&format!("test ! -e {FOREIGN_FILE} && test ! -e /run/cloud-init/status.json"))?;
    ensure!(!vm.read("/proc/mounts")?.contains("/dev/sr0"), "the drive is still mounted");

    let reads = || vm.run("awk '{print $1}' /sys/block/sr0/stat");
    let before = reads()?;
    vm.run(&format!("echo '# edited' >>{CONFIG_FILE}; systemctl restart joinagent; joinagent wait"))?;
    ensure_eq!(reads()?, before);
    lab.note("later passes leave the drive alone");

    // As after a reboot.
    vm.run("rm -r /run/joinagent/platform; systemctl restart joinagent; joinagent wait")?;
    ensure!(reads()? != before, "the drive was not read again");
    ensure!(vm.read(CONFIG_FILE)?.ends_with("# edited\n"), "the edit is lost");
    Ok(())
}

pub fn with_cloud_init(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    let user_data = write_user_data(lab, &token)?;
    let files = [("user-data", &user_data[..]), ("meta-data", META_DATA.as_bytes())];
    let vm = lab.boot(VmSpec::new(NAME).cloud_init(json!({})).drive("cidata", &files))?;

    joins_with_its_files(lab, &vm, &token)?;
    vm.run(&format!("test -e {FOREIGN_FILE} && test ! -e /var/lib/joinagent/delivered.json")).map(drop)
}

fn joins_with_its_files(lab: &Lab, vm: &Vm, token: &Token) -> Result {
    joins_cleanly(lab, vm, token, TOKEN_FILE)?;
    ensure_eq!(vm.read(CONFIG_FILE)?, format!("{}  token_file: {TOKEN_FILE}\n", config_without_token(token)));
    ensure_eq!(vm.run(&format!("stat -c %a {CONFIG_FILE} {TOKEN_FILE}"))?, "644\n600");
    Ok(())
}

fn write_user_data(lab: &Lab, token: &Token) -> Result<Vec<u8>> {
    let first = json!({"hostname": NAME, "write_files": [
        {"path": CONFIG_FILE, "permissions": "0644", "content": config_without_token(token)},
        {"path": FOREIGN_FILE, "content": "text"},
    ]});
    let second = json!({"write_files": [
        {"path": CONFIG_FILE, "permissions": "0644", "append": true, "content": format!("  token_file: {TOKEN_FILE}\n")},
        {"path": TOKEN_FILE, "permissions": "0600", "encoding": "b64", "content": BASE64_STANDARD.encode(token.value())},
    ]});
    let part = |config| {
        format!(
            "--PART\r\nContent-Transfer-Encoding: 7bit\r\nContent-Type: text/cloud-config\r\nMime-Version: 1.0\r\n\
             X-Merge-Type: list(append)+dict(recurse_array)+str()\r\n\r\n#cloud-config\n{config:#}\r\n"
        )
    };
    let head = "Content-Type: multipart/mixed; boundary=\"PART\"\nMIME-Version: 1.0\r\n\r\n";
    let path = lab.scratch.join("user-data");
    write(&path, format!("{head}{}{}--PART--\r\n", part(first), part(second)))?;
    run(command("sh").args(["-ec", r#"gzip "$0"; mv "$0.gz" "$0""#]).arg(&path))?;
    read(&path)
}
