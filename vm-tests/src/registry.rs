//! A real image registry, with a private CA and a login, that holds one busybox image.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use serde_json::json;

use crate::error::Doing;
use crate::network::HOST;
use crate::process::{Daemon, command, read, run, write};
use crate::setup::cache::sha256;
use crate::{Lab, Result, wait};

/// As in the guide to mirrors. It resolves only where the scenario has added it.
pub const NAME: &str = "mirror.example.com";
pub const USER: &str = "nodes";
pub const PASSWORD: &str = "lab-pull-password";
const PASSWORD_HASH: &str = "$2y$04$abcdefghijklmnopqrstuuTGCRIZZZ98nTDtM5uYDqP9mnq4MZYQu";
pub const REPOSITORY: &str = "library/busybox";
pub const TAG: &str = "mirrored";

pub struct Registry {
    pub ca: Vec<u8>,
    _server: Daemon,
}

impl Registry {
    /// Listens on port 443 of the lab's own address, with the image in that repository.
    pub fn start(lab: &Lab, repository: &str) -> Result<Self> {
        let folder = lab.scratch.join("registry");
        store_image(&folder, repository, &lab.assets.registry_tools.join("busybox-static"))?;
        let openssl = |arguments: String| {
            let key = "req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
            run(command("openssl").current_dir(&folder).args(key.split(' ')).args(arguments.split(' ')))
        };
        openssl("-subj /CN=registry-ca -keyout ca.key -out ca.crt".into())?;
        let leaf = format!("-addext subjectAltName=DNS:{NAME} -addext basicConstraints=CA:false");
        openssl(format!("-subj /CN={NAME} {leaf} -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt"))?;
        write(&folder.join("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n"))?;
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder}},
            "http": {"addr": format!("{HOST}:443"), "tls": {"certificate": "tls.crt", "key": "tls.key"}},
            "auth": {"htpasswd": {"realm": "lab", "path": "htpasswd"}},
        });
        write(&folder.join("config.json"), config.to_string())?;
        let mut server = command(lab.assets.registry_tools.join("docker-registry/usr/bin/docker-registry"));
        let mut server = lab.serve("registry", server.current_dir(&folder).args(["serve", "config.json"]))?;
        let listening = || server.ensure_running().map(|()| TcpStream::connect((HOST, 443)).is_ok());
        wait::until("the registry to listen", listening, |&listens| listens)?;
        Ok(Self { ca: read(&folder.join("ca.crt"))?, _server: server })
    }
}

/// Writes the image straight into the registry's storage, which needs no client to push it.
fn store_image(folder: &Path, repository: &str, busybox_package: &Path) -> Result {
    let put = |path: String, content: &[u8]| {
        let path = folder.join("docker/registry/v2").join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder)).doing(path.display())?;
        write(&path, content)
    };
    let blob = |kind: &str, links: &str, content: &[u8]| -> Result<serde_json::Value> {
        let hash = sha256(content);
        put(format!("blobs/sha256/{}/{hash}/data", &hash[..2]), content)?;
        put(
            format!("repositories/{repository}/{links}/sha256/{hash}/link"),
            format!("sha256:{hash}").as_bytes(),
        )?;
        let kind = format!("application/vnd.oci.image.{kind}");
        Ok(json!({"mediaType": kind, "digest": format!("sha256:{hash}"), "size": content.len()}))
    };
    fs::create_dir_all(folder).doing(folder.display())?;
    let archive = folder.join("layer.tar");
    // Debian 13 moved the program under /usr.
    let root = [busybox_package.join("usr"), busybox_package.to_owned()]
        .into_iter()
        .find(|it| it.join("bin/busybox").exists());
    let mut tar = command("tar");
    tar.args(["--owner=0", "--group=0", "--transform=s/busybox/sh/", "-cf"]).arg(&archive);
    run(tar.arg("-C").arg(root.unwrap_or_default()).arg("bin/busybox"))?;
    let layer = blob("layer.v1.tar", "_layers", &read(&archive)?)?;
    let rootfs = json!({"type": "layers", "diff_ids": [layer["digest"]]});
    // With a command that rests, it can also serve as the sandbox image.
    let process = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "sleep 2147483647"]});
    let config = json!({"architecture": "amd64", "os": "linux", "config": process, "rootfs": rootfs});
    let config = blob("config.v1+json", "_layers", config.to_string().as_bytes())?;
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]});
    let manifest = blob("manifest.v1+json", "_manifests/revisions", manifest.to_string().as_bytes())?;
    let digest = manifest["digest"].as_str().unwrap_or_default();
    put(format!("repositories/{repository}/_manifests/tags/{TAG}/current/link"), digest.as_bytes())
}
