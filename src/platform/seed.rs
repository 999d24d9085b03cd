//! Meta-data, user-data and vendor-data together, read as cloud-init would. No effects.

use super::user_data::{self, DataError, File};

pub const NAME_KEYS: [&str; 2] = ["local-hostname", "local_hostname"];

#[derive(Default)]
pub struct Raw {
    pub meta: Vec<u8>,
    /// The keys of the meta-data that may hold the name.
    pub name_keys: &'static [&'static str],
    pub user: Vec<u8>,
    pub vendor: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Seed {
    /// From meta-data, user-data and vendor-data.
    pub names: [Option<String>; 3],
    pub files: Vec<File>,
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{document}: {cause}")]
pub struct SeedError {
    document: &'static str,
    cause: DataError,
}

pub fn within(document: &'static str) -> impl Fn(DataError) -> SeedError {
    move |cause| SeedError { document, cause }
}

pub fn read(raw: &Raw) -> Result<Seed, SeedError> {
    let from_meta = user_data::name_in_meta_data(&raw.meta, raw.name_keys).map_err(within("meta-data"))?;
    let user = user_data::decode(&raw.user).map_err(within("user-data"))?;
    let wanted: Vec<&[u8]> =
        raw.vendor.iter().filter(|_| user.allows_vendor_data()).map(|it| &it[..]).collect();
    let vendor = user_data::decode_all(&wanted).map_err(within("vendor-data"))?;
    let names = [from_meta, user.host_name(), vendor.host_name()];
    let mut config = user.over(vendor);
    let files = config.files().map_err(within("write_files"))?;
    Ok(Seed { names, files, notes: config.notes })
}
