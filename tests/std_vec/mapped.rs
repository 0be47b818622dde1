//! Tensors of a file as standard `Vec`s.

use std::{fs, path::Path, thread};

use safetensors::tensor::TensorView;
use stowage::{
    ErrorKind,
    tensor::{Dtype, Shape},
    warm::{Start, WarmCache},
    weights::{Safetensors, WeightFile},
};

use crate::{
    all_are,
    child::in_child,
    common::{self, KIB, MIB, alone, disk_dir},
    is_in_ram, mapped_from,
};

/// A file with `bytes`, of which nothing is in the page cache.
pub fn cold_file(path: &Path, bytes: impl Iterator<Item: AsRef<[u8]>>) -> WeightFile {
    let mut file = fs::File::create(path).unwrap();
    bytes.for_each(|part| std::io::Write::write_all(&mut file, part.as_ref()).unwrap());
    file.sync_all().unwrap();
    // SAFETY: the advice only drops clean pages of the cache.
    unsafe {
        libc::posix_fadvise(std::os::fd::AsRawFd::as_raw_fd(&file), 0, 0, libc::POSIX_FADV_DONTNEED)
    };
    // SAFETY: nothing changes the file again.
    unsafe { WeightFile::open(path) }.unwrap()
}

#[test]
fn a_vec_is_made_without_a_read_or_a_write_and_outlives_its_file() {
    alone(|| {
        let (dir, descriptors) = (disk_dir(), common::descriptors().len());
        let numbers: Vec<u32> = (0..2 << 20).collect();
        let file =
            cold_file(&dir.path().join("w"), [stowage::bytemuck::cast_slice(&numbers)].into_iter());
        let parts = [1..1025, 1025..700_000, 700_000..numbers.len()];
        let written = common::bytes_written();
        let vecs = parts.clone().map(|part| {
            file.view::<u32>(4 * part.start as u64, part.len()).unwrap().into_vec().unwrap()
        });
        drop(file);
        assert_eq!((common::resident(&vecs[2][..]), common::bytes_written()), (0, written));
        assert_eq!(common::descriptors().len(), descriptors + 1);
        fs::remove_file(dir.path().join("w")).unwrap();
        for (vec, part) in vecs.iter().zip(parts) {
            assert!(!is_in_ram(vec) && vec.capacity() == vec.len() && *vec == numbers[part]);
        }
        thread::spawn(|| drop(vecs)).join().unwrap();
        assert_eq!((mapped_from(&dir), common::descriptors().len()), (0, descriptors));
    });
}

#[test]
fn a_write_changes_only_that_vec_in_this_process() {
    alone(|| {
        let (dir, len) = (disk_dir(), 10 * KIB);
        let file = cold_file(&dir.path().join("w"), [[7; 20 * KIB]].into_iter());
        let [mut first, same, mut next] =
            [0, 0, len].map(|at| file.view::<u8>(at as u64, len).unwrap().into_vec().unwrap());
        first.fill(1);
        in_child(|| {
            assert!(all_are(&first, 1));
            next.fill(2);
        });
        assert!(all_are(&first, 1) && all_are(&same, 7) && all_are(&next, 7));
        assert!(all_are(&fs::read(dir.path().join("w")).unwrap(), 7));
    });
}

#[test]
fn a_vec_that_grows_moves_to_ram_and_leaves_no_bytes_where_zeros_belong() {
    alone(|| {
        let dir = disk_dir();
        let file = cold_file(&dir.path().join("w"), [vec![7; MIB]].into_iter());
        let [mut grown, mut shrunk] =
            [(); 2].map(|()| file.view::<u8>(3, MIB - 3).unwrap().into_vec().unwrap());
        drop(file);
        grown.resize(2 * MIB, 7);
        shrunk.truncate(64 * KIB - 3);
        shrunk.shrink_to_fit();
        assert!(is_in_ram(&grown) && all_are(&grown, 7) && all_are(&shrunk, 7));
        assert_eq!(mapped_from(&dir), 64 * KIB);
        assert!(all_are(&vec![0; MIB], 0));
    });
}

#[test]
fn a_misaligned_or_tiny_tensor_is_copied() {
    let (dir, bytes) = (disk_dir(), [1.5_f32; 4096].map(f32::to_le_bytes).concat());
    let tensor =
        |len| TensorView::new(safetensors::Dtype::F32, vec![len], &bytes[..4 * len]).unwrap();
    let aligned = safetensors::serialize(
        [("large", tensor(4096)), ("tiny", tensor(3)), ("empty", tensor(0))],
        None,
    )
    .unwrap();
    for lead in [0, 1] {
        let file =
            cold_file(&dir.path().join(lead.to_string()), [&[0][..lead], &aligned].into_iter());
        let file = Safetensors::from_file(file.section(lead as u64, aligned.len() as u64).unwrap())
            .unwrap();
        let [large, tiny, empty] =
            ["large", "tiny", "empty"].map(|name| file.to_vec::<f32>(name).unwrap());
        assert_eq!((&large[..], &tiny[..], empty.len()), (&[1.5; 4096][..], &[1.5; 3][..], 0));
        assert_eq!((is_in_ram(&large), is_in_ram(&tiny)), (lead == 1, true));
        assert_eq!(file.to_vec::<u8>("large").unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_tensor_of_a_warm_cache_is_not_copied() {
    let dir = disk_dir();
    // SAFETY: nothing else uses the file.
    let Start::Cold(mut cold) = unsafe { WarmCache::open(dir.path().join("cache"), "a") }.unwrap()
    else {
        panic!()
    };
    cold.declare("w", Shape::new(Dtype::U8, &[100, 1000]).unwrap()).unwrap();
    let mut draft = cold.create().unwrap();
    draft.bytes_mut("w").unwrap().fill(7);
    let items = draft.commit().unwrap().to_vec::<u8>("w").unwrap();
    assert!(items.len() == 100_000 && all_are(&items, 7) && !is_in_ram(&items));
}

/// Before Linux 5.1, `mremap` would unmap the `Vec`'s pages and then fail.
#[test]
fn with_few_mappings_left_a_vec_is_refused_before_anything_is_moved() {
    alone(|| {
        let (dir, page) = (disk_dir(), common::page_size());
        let file = cold_file(&dir.path().join("w"), [[7; 64 * KIB]].into_iter());
        let to_vec = || file.view::<u8>(0, 64 * KIB).unwrap().into_vec();
        let (first, mut held) = (to_vec().unwrap(), Vec::with_capacity(1 << 21));
        let mut refusals = Vec::with_capacity(64);
        // Where mappings have no limit to speak of, addresses run out before the kernel's memory does.
        common::set_limit(libc::RLIMIT_AS, (page as libc::rlim_t).saturating_mul(1 << 21));
        loop {
            // Neighbours with different rights stay separate mappings.
            let rights = [libc::PROT_NONE, libc::PROT_READ][held.len() % 2];
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the kernel takes only unused addresses.
            match unsafe { libc::mmap(std::ptr::null_mut(), page, rights, flags, -1, 0) } {
                libc::MAP_FAILED => break,
                start => held.push(start),
            }
        }
        let second = held.into_iter().rev().take(64).find_map(|start| {
            // SAFETY: nothing points into the page.
            unsafe { libc::munmap(start, page) };
            to_vec().map_err(|error| refusals.push(error)).ok()
        });
        assert!(all_are(&first, 7) && second.is_some_and(|it| it == first));
        assert!(refusals.len() >= 8, "{refusals:?}");
        for error in refusals {
            assert!(
                error.kind() == ErrorKind::OutOfMemory && !error.to_string().contains("mremap")
            );
        }
    });
}
