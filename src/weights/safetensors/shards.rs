//! A model in several safetensors files, which an index such as `model.safetensors.index.json` lists.
#![allow(unsafe_code, reason = "opening a file that others can change is unsafe")]

use alloc::{collections::BTreeMap, vec::Vec};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use super::{
    Safetensors,
    header::{self, HEADER_LIMIT, Tensors},
    invalid,
    json::Json,
};
use crate::{Error, ErrorKind, backends::AsPath, sys::explain, weights::WeightFile};

/// One of the files, while the index is being read.
struct Shard {
    model: Safetensors,
    /// Whether the index has named each of its tensors.
    is_listed: Vec<bool>,
}

impl Safetensors {
    /// Opens a sharded model through its index, which is usually `model.safetensors.index.json`.
    /// It has the tensors that the index lists, whichever file they are in.
    ///
    /// ```no_run
    /// use stowage::weights::Safetensors;
    ///
    /// // SAFETY: nothing changes the files while they are in use.
    /// let model = unsafe { Safetensors::open_sharded("llama/model.safetensors.index.json") }?;
    /// let norm = model.bytes("model.norm.weight")?;
    /// # Ok::<(), stowage::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open) for each shard, and [`ErrorKind::InvalidData`] when the index is
    /// malformed, lists a tensor that its shard lacks, or has a shard name that is absolute or has
    /// `..` in it. Symbolic links are followed, since model caches are made of them.
    ///
    /// # Safety
    ///
    /// As [`WeightFile::open`], for the index and each shard.
    pub unsafe fn open_sharded(index: impl AsPath) -> Result<Self, Error> {
        let path = Path::new(OsStr::from_bytes(index.path_bytes()));
        // SAFETY: the caller's contract is the same.
        let text = read_index(&unsafe { WeightFile::open(path) }?)?;
        let mut shards = BTreeMap::<PathBuf, Shard>::new();
        weight_map(&text)?.members(MALFORMED, |name, shard| {
            let shard = inside_folder(&shard.string().ok_or(MALFORMED)?)?;
            if !shards.contains_key(&shard) {
                let missing = "a shard that the index names is missing; fetch it";
                // SAFETY: the caller's contract is the same.
                let model = unsafe { Self::open(path.with_file_name(&shard)) }
                    .map_err(explain(ErrorKind::NotFound, missing))?;
                let is_listed = alloc::vec![false; model.tensors.len()];
                shards.insert(shard.clone(), Shard { model, is_listed });
            }
            let Shard { model, is_listed } = shards.get_mut(&shard).ok_or(MALFORMED)?;
            let absent = invalid("the index lists a tensor that its shard does not have");
            match core::mem::replace(&mut is_listed[model.position(&name).ok_or(absent)?], true) {
                true => Err(header::REPEATED),
                false => Ok(()),
            }
        })?;
        if shards.is_empty() {
            return Err(invalid("the index lists no tensors"));
        }

        let mut all = Self { files: Vec::new(), tensors: Tensors::new() };
        for (number, Shard { model, is_listed }) in (0..).zip(shards.into_values()) {
            all.files.extend(model.files);
            for ((name, mut info), _) in model.tensors.into_iter().zip(is_listed).filter(|it| it.1)
            {
                info.shard = number;
                header::push(&mut all.tensors, (name, info))?;
            }
        }
        header::sort_by_name(&mut all.tensors).map(|()| all)
    }
}

const MALFORMED: Error = invalid("the index is not JSON with a weight_map from tensors to files");

fn read_index(file: &WeightFile) -> Result<Vec<u8>, Error> {
    let start = header::read_text(file, 0, file.len().min(64))?;
    if !start.trim_ascii_start().starts_with(b"{") {
        return Err(header::mistaken_for(&start).map_or(MALFORMED, invalid));
    }
    if file.len() > HEADER_LIMIT {
        return Err(invalid("the index is over 100 MB"));
    }
    header::read_text(file, 0, file.len())
}

fn weight_map(index: &[u8]) -> Result<Json<'_>, Error> {
    let mut found = None;
    Json::parse(index).ok_or(MALFORMED)?.members(MALFORMED, |name, value| {
        if name == "weight_map" {
            found = Some(value);
        }
        Ok(())
    })?;
    found.ok_or(MALFORMED)
}

/// A shard's name as a path below the index's folder, spelt in only one way.
fn inside_folder(name: &str) -> Result<PathBuf, Error> {
    const PATH_MAX: usize = 4096;
    let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
    if parts.clone().any(|part| !matches!(part, Component::Normal(_))) {
        return Err(invalid("a shard's name leads out of the index's folder"));
    }
    if name.len() >= PATH_MAX || parts.clone().next().is_none() {
        return Err(invalid("a shard's name is empty or too long"));
    }
    Ok(parts.collect())
}
