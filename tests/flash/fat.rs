//! FAT and exFAT have no sparse files, so a store has all its storage from the start.

use stowage::{Arena, Buffer, ErrorKind, backends::Swap};

use crate::{common::MIB, directory, free_space, write_and_read_back};

#[test]
#[ignore = "needs FAT or exFAT; .ci/platforms flash runs it"]
fn a_capacity_over_the_free_space_is_refused_with_the_reason() {
    // exFAT calls a file that is larger than the whole volume too large.
    let other = tempfile::tempfile_in(directory()).unwrap();
    other.set_len(4 * MIB as u64).unwrap();
    let before = free_space();
    let error = Swap::new_in(directory(), before + MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    assert!(error.to_string().contains("whole capacity"), "{error}");
    assert_eq!(free_space(), before);
}

#[test]
#[ignore = "needs FAT or exFAT; .ci/platforms flash runs it"]
fn a_store_is_usable_to_its_end_on_a_disk_that_has_filled_up_since() {
    let arena = Arena::new(Swap::new_in(directory(), 20 * MIB).unwrap()).unwrap();
    let other = tempfile::tempfile_in(directory()).unwrap();
    other.set_len(free_space() as u64).unwrap();
    assert_eq!(free_space(), 0);
    let block = Buffer::<u8, _>::zeroed_in(20 * MIB, &arena).map_err(|_| arena.last_error());
    write_and_read_back(arena.store(), &mut block.unwrap(), 4);
}
