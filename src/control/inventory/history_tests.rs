use super::history::{History, MOST_REMEMBERED};
use super::testing::{inventory, uuid};

#[test]
fn a_vm_is_remembered_over_a_restart_and_only_for_its_own_proxmox() {
    let data = tempfile::tempdir().unwrap();
    let load = |source| History::load(data.path(), source).unwrap();
    load("a").note(&inventory([(100, "w")])).unwrap();
    load("b").note(&inventory([(101, "w")])).unwrap();
    assert_eq!(load("a").ids_of(uuid(100)), [100]);
    assert!(load("b").ids_of(uuid(100)).is_empty());
}

#[test]
fn the_oldest_that_is_gone_is_forgotten_first() {
    let data = tempfile::tempdir().unwrap();
    let mut history = History::load(data.path(), "a").unwrap();
    history.note(&inventory([(1, "stays")])).unwrap();
    history.note(&inventory([(2, "goes")])).unwrap();
    history.note(&inventory((3..=MOST_REMEMBERED as u64).map(|id| (id, "w")))).unwrap();
    history.note(&inventory([(1, "stays"), (999_999, "new")])).unwrap();
    assert_eq!([1, 2, 3, 999_999].map(|id| history.ids_of(uuid(id)).len()), [1, 0, 1, 1]);
}

#[test]
fn a_damaged_or_newer_file_is_named_and_not_taken_for_none() {
    let data = tempfile::tempdir().unwrap();
    for (text, cause) in [("{\"format\": 1, \"se", "damaged"), ("{\"format\": 2}", "format 2")] {
        std::fs::write(data.path().join("inventory.json"), text).unwrap();
        let error = History::load(data.path(), "a").err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
