//! A real image registry, with a private CA and a login, that holds one busybox image.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use stand_in::token_service::{TokenService, Tokens};

use crate::error::Doing;
use crate::network::HOST;
use crate::process::{Daemon, command, read, run, write};
use crate::setup::cache::sha256;
use crate::{Error, Lab, Result, wait};

/// As in the guide to mirrors. It resolves only where the scenario has added it.
pub const NAME: &str = "mirror.example.com";
pub const USER: &str = "nodes";
pub const PASSWORD: &str = "lab-pull-password";
const PASSWORD_HASH: &str = "$2y$04$abcdefghijklmnopqrstuuTGCRIZZZ98nTDtM5uYDqP9mnq4MZYQu";
pub const REPOSITORY: &str = "library/busybox";
pub const TAG: &str = "mirrored";

/// Where containerd goes for `docker.io`. It, too, resolves only where the scenario has added it.
pub const DOCKER_HUB: &str = "registry-1.docker.io";
const TOKEN_PORT: u16 = 5001;

pub struct Registry {
    pub ca: Vec<u8>,
    _server: Daemon,
    _token_service: Option<TokenService>,
}

impl Registry {
    /// Listens on port 443 of the lab's own address, with the image in that repository, and takes the login itself.
    pub fn start(lab: &Lab, repository: &str) -> Result<Self> {
        let folder = prepare(lab, repository)?;
        write(&folder.join("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n"))?;
        Self::serve(lab, &folder, HOST, &json!({"htpasswd": {"realm": "lab", "path": "htpasswd"}}), None)
    }

    /// Listens on `address`, and sends clients to a token service with their login, as nearly every public registry does.
    pub fn with_tokens(lab: &Lab, address: &str) -> Result<Self> {
        let folder = prepare(lab, REPOSITORY)?;
        openssl(
            &folder,
            "req -x509 -days 2 -newkey rsa:2048 -nodes -subj /CN=tokens -keyout tokens.key -out tokens.crt",
        )?;
        let tokens = Tokens {
            login: format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))),
            granted: signed_token(
                &folder,
                &json!([{"type": "repository", "name": REPOSITORY, "actions": ["pull"]}]),
            )?,
            anonymous: signed_token(&folder, &json!([]))?,
        };
        let identity = [read(&folder.join("tls.crt"))?, read(&folder.join("tls.key"))?].concat();
        let listen = format!("{address}:{TOKEN_PORT}")
            .parse()
            .map_err(|_| Error::Setup(format!("{address} is no address")))?;
        let service = TokenService::start(listen, &String::from_utf8_lossy(&identity), tokens)?;
        let realm = format!("https://{NAME}:{TOKEN_PORT}/token");
        let auth = json!({"token": {"realm": realm, "service": "lab", "issuer": "lab", "rootcertbundle": "tokens.crt"}});
        Self::serve(lab, &folder, address, &auth, Some(service))
    }

    fn serve(
        lab: &Lab,
        folder: &Path,
        address: &str,
        auth: &Value,
        token_service: Option<TokenService>,
    ) -> Result<Self> {
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder}},
            "http": {"addr": format!("{address}:443"), "tls": {"certificate": "tls.crt", "key": "tls.key"}},
            "auth": auth,
        });
        write(&folder.join("config.json"), config.to_string())?;
        let mut server = command(lab.assets.tools.join("docker-registry/usr/bin/docker-registry"));
        let mut server = lab.serve("registry", server.current_dir(folder).args(["serve", "config.json"]))?;
        let listening = || server.ensure_running().map(|()| TcpStream::connect((address, 443)).is_ok());
        wait::until("the registry to listen", listening, |&listens| listens)?;
        Ok(Self { ca: read(&folder.join("ca.crt"))?, _server: server, _token_service: token_service })
    }
}

/// The image, as a pod names it.
pub fn image() -> String {
    format!("docker.io/{REPOSITORY}:{TAG}")
}

/// Makes a folder with the image and the certificates.
fn prepare(lab: &Lab, repository: &str) -> Result<PathBuf> {
    let folder = lab.scratch.join("registry");
    store_image(&folder, repository, &lab.assets.tools.join("busybox-static"))?;
    let key = "req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(&folder, &format!("{key} -subj /CN=registry-ca -keyout ca.key -out ca.crt"))?;
    let leaf =
        format!("-addext subjectAltName=DNS:{NAME},DNS:{DOCKER_HUB} -addext basicConstraints=CA:false");
    openssl(
        &folder,
        &format!("{key} -subj /CN={NAME} {leaf} -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt"),
    )?;
    Ok(folder)
}

fn openssl(folder: &Path, arguments: &str) -> Result {
    run(command("openssl").current_dir(folder).args(arguments.split(' '))).map(drop)
}

/// A JWT that grants `access` for a day.
fn signed_token(folder: &Path, access: &Value) -> Result<String> {
    openssl(folder, "x509 -in tokens.crt -outform DER -out tokens.der")?;
    let header = json!({"typ": "JWT", "alg": "RS256", "x5c": [BASE64_STANDARD.encode(read(&folder.join("tokens.der"))?)]});
    let expiry = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() + 24 * 3600;
    let claims = json!({"iss": "lab", "aud": "lab", "sub": USER, "exp": expiry, "access": access});
    let content = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    write(&folder.join("content"), &content)?;
    openssl(folder, "dgst -sha256 -sign tokens.key -out signature content")?;
    Ok(format!("{content}.{}", BASE64_URL_SAFE_NO_PAD.encode(read(&folder.join("signature"))?)))
}

/// Writes the image straight into the registry's storage, which needs no client to push it.
fn store_image(folder: &Path, repository: &str, busybox_package: &Path) -> Result {
    let put = |path: String, content: &[u8]| {
        let path = folder.join("docker/registry/v2").join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder)).doing(path.display())?;
        write(&path, content)
    };
    let blob = |kind: &str, links: &str, content: &[u8]| -> Result<Value> {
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
