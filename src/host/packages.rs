//! The commands that install packages on this system. joinagent only ever prints them.

use super::FileView;

/// The first of these that `os-release` names, as its `ID` or as one that it is like.
fn family(files: &FileView) -> Option<&'static str> {
    let release = files.peek("/etc/os-release").or_else(|| files.peek("/usr/lib/os-release"))?;
    let ids = release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    let ids = Vec::from_iter(ids.flat_map(|it| it.split([' ', '"', '\''])));
    ["ubuntu", "debian", "fedora", "rhel", "suse"].into_iter().find(|it| ids.contains(it))
}

/// `package` is Debian's name. `None` on a system without a known package manager, such as Flatcar.
pub fn install_command(files: &FileView, package: &str) -> Option<String> {
    let (manager, package) = match (family(files)?, package) {
        ("ubuntu" | "debian", _) => ("apt-get", package),
        (family, _) => (
            if family == "suse" { "zypper" } else { "dnf" },
            match package {
                "conntrack" => "conntrack-tools",
                "mount" => "util-linux",
                "iproute2" if family != "suse" => "iproute",
                "containerd" if family != "suse" => "containerd.io",
                _ => package,
            },
        ),
    };
    Some(format!("{manager} install -y {package}"))
}

/// For all the modules of the kernel `release`.
pub fn modules_command(files: &FileView, release: &str) -> Option<String> {
    install_command(
        files,
        &match family(files)? {
            "ubuntu" => format!("linux-modules-extra-{release}"),
            "debian" => format!("--reinstall linux-image-{release}"),
            "suse" => return None,
            _ => format!("kernel-modules-extra-{release}"),
        },
    )
}
