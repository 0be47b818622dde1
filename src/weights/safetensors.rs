//! Tensors by name, from a safetensors file.
//!
//! The `safetensors` crate reads each tensor's entry. Offsets are checked here, as 64-bit numbers,
//! because that crate takes the whole file as one slice, which 32-bit addresses may not hold.
#![allow(unsafe_code, reason = "opening a file that others can change is unsafe")]

use alloc::{
    collections::BTreeMap,
    string::{String, ToString},
    vec::Vec,
};
use core::ops::Range;

use serde_json::{Map, Value, from_value};

use super::{WeightFile, Weights};
use crate::{
    Allocator, Buffer, Error, ErrorKind,
    backends::AsPath,
    tensor::{Dtype, Element},
};

/// The format's own limit on the header.
const HEADER_LIMIT: usize = 100_000_000;
/// The bytes before the header, which hold its length.
const PREFIX: u64 = 8;

/// A safetensors file whose header has been checked against its length.
///
/// ```no_run
/// use stowage::{Arena, ErrorKind, backends::Anon, weights::Safetensors};
///
/// // SAFETY: nothing changes the file while it is in use.
/// let model = unsafe { Safetensors::open("model.safetensors") }?;
/// let arena = Arena::new(Anon::new(1 << 30)?)?;
/// let sum: f32 = match model.view::<f32>("wte.weight") {
///     Err(error) if error.kind() == ErrorKind::Misaligned => {
///         model.copy_in::<f32, _>("wte.weight", &arena)?.iter().sum()
///     }
///     in_place => in_place?.iter().sum(),
/// };
/// # Ok::<(), stowage::Error>(())
/// ```
#[derive(Debug)]
pub struct Safetensors {
    file: WeightFile,
    tensors: BTreeMap<String, TensorInfo>,
    metadata: BTreeMap<String, String>,
}

/// What the header says about one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    dtype: Dtype,
    dims: Vec<usize>,
    range: Range<u64>,
}

impl Safetensors {
    /// Opens the file at `path`, and reads its header.
    ///
    /// # Errors
    ///
    /// As [`WeightFile::open`], and [`ErrorKind::InvalidData`] when the file is truncated or
    /// inconsistent, or its header is over 100 MB.
    ///
    /// # Safety
    ///
    /// As [`WeightFile::open`].
    pub unsafe fn open(path: impl AsPath) -> Result<Self, Error> {
        // SAFETY: the caller's contract is the same.
        Self::from_file(unsafe { WeightFile::open(path) }?)
    }

    pub(crate) fn from_file(file: WeightFile) -> Result<Self, Error> {
        let header = read_header(&file)?;
        Self::from_header(file, &header)
    }

    /// Checks `file` against `header`, the JSON that it starts with.
    pub(crate) fn from_header(file: WeightFile, header: &[u8]) -> Result<Self, Error> {
        let mut entries: Map<String, Value> = serde_json::from_slice(header)
            .map_err(|_| invalid("the header is not a JSON object"))?;
        let metadata = from_value::<Option<_>>(entries.remove("__metadata__").unwrap_or_default())
            .map_err(|_| invalid("the header's metadata is not a map of strings"))?;
        let data_start = PREFIX + header.len() as u64;
        let tensors: BTreeMap<_, _> = entries
            .into_iter()
            .map(|(name, entry)| Ok((name, TensorInfo::parse(entry, data_start)?)))
            .collect::<Result<_, Error>>()?;

        let mut ranges: Vec<_> =
            tensors.values().map(|it| (it.range.start, it.range.end)).collect();
        ranges.sort_unstable();
        let end =
            ranges.iter().try_fold(data_start, |at, &(start, end)| (at == start).then_some(end));
        match end.ok_or(invalid("the tensors overlap, or leave a hole"))? {
            end if end > file.len() => Err(invalid("the file is truncated; fetch it again")),
            end if end < file.len() => Err(invalid("the file has bytes after its last tensor")),
            _ => Ok(Self { file, tensors, metadata: metadata.unwrap_or_default() }),
        }
    }

    /// The tensors, sorted by name.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (&str, &TensorInfo)> {
        self.tensors.iter().map(|(name, info)| (name.as_str(), info))
    }

    /// The type, dimensions and place of the tensor `name`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] when there is none.
    pub fn info(&self, name: &str) -> Result<&TensorInfo, Error> {
        let cause = "the file has no tensor of that name";
        self.tensors.get(name).ok_or(Error::new(ErrorKind::NotFound, "find a tensor", cause))
    }

    /// The value of `key` in the header's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// The file, for parts of a tensor and for copying one into an existing buffer.
    pub fn file(&self) -> &WeightFile {
        &self.file
    }

    /// The tensor `name`, in place.
    ///
    /// # Errors
    ///
    /// As [`info`](Self::info) and [`WeightFile::view`], and [`ErrorKind::InvalidInput`] when its
    /// type is not `T`. The format promises no alignment, so [`ErrorKind::Misaligned`] is ordinary:
    /// use [`copy_in`](Self::copy_in) or [`bytes`](Self::bytes) then.
    pub fn view<T: Element>(&self, name: &str) -> Result<Weights<T>, Error> {
        let info = self.info_of::<T>(name)?;
        self.file.view(info.range.start, info.count::<T>()?)
    }

    /// The bytes of the tensor `name`, in place, whatever its type and alignment.
    ///
    /// # Errors
    ///
    /// As [`info`](Self::info) and [`WeightFile::view`].
    pub fn bytes(&self, name: &str) -> Result<Weights<u8>, Error> {
        let info = self.info(name)?;
        self.file.view(info.range.start, info.count::<u8>()?)
    }

    /// Copies the tensor `name` into a new block, which is aligned to 64 bytes.
    ///
    /// # Errors
    ///
    /// As [`info`](Self::info) and [`WeightFile::copy_in`], and [`ErrorKind::InvalidInput`] when its
    /// type is not `T`.
    pub fn copy_in<T: Element, A: Allocator>(
        &self,
        name: &str,
        allocator: A,
    ) -> Result<Buffer<T, A>, Error> {
        let info = self.info_of::<T>(name)?;
        self.file.copy_in(info.range.start, info.count::<T>()?, allocator)
    }

    fn info_of<T: Element>(&self, name: &str) -> Result<&TensorInfo, Error> {
        const OPERATION: &str = "take a tensor";
        let info = self.info(name)?;
        if info.dtype != T::DTYPE {
            return Err(Error::invalid_input(OPERATION, "it has another type; see its info"));
        }
        if cfg!(target_endian = "big") && size_of::<T>() > 1 {
            let cause = "the file is little-endian and this machine is not; take its bytes";
            return Err(Error::new(ErrorKind::Unsupported, OPERATION, cause));
        }
        Ok(info)
    }
}

impl TensorInfo {
    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Its dimensions, outermost first. A scalar has none.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Where its bytes are, counted from the start of the file.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    fn parse(mut entry: Value, data_start: u64) -> Result<Self, Error> {
        let offsets = entry.get_mut("data_offsets").map(|it| core::mem::replace(it, [0, 0].into()));
        let (start, end): (u64, u64) = offsets
            .and_then(|offsets| from_value(offsets).ok())
            .filter(|&(start, end)| start <= end && end <= u64::MAX - data_start)
            .ok_or(invalid("a tensor's offsets are missing, malformed or reversed"))?;
        let unknown = invalid("a tensor's type is unknown, or its shape is malformed");
        let entry: safetensors::tensor::TensorInfo = from_value(entry).map_err(|_| unknown)?;
        let dtype = Dtype::from_name(&entry.dtype.to_string()).ok_or(unknown)?;
        let count = entry.shape.iter().try_fold(1_u64, |count, &dim| count.checked_mul(dim as u64));
        let bits = count.map(|count| u128::from(count) * entry.dtype.bitsize() as u128);
        if bits != Some(u128::from(end - start) * 8) {
            return Err(invalid("a tensor's length does not match its type and shape"));
        }
        Ok(Self { dtype, dims: entry.shape, range: data_start + start..data_start + end })
    }

    fn count<T>(&self) -> Result<usize, Error> {
        usize::try_from((self.range.end - self.range.start) / size_of::<T>() as u64).map_err(|_| {
            let cause = "it is larger than the address space; view its range in parts";
            Error::new(ErrorKind::OutOfMemory, "take a tensor", cause)
        })
    }
}

fn read_header(file: &WeightFile) -> Result<Vec<u8>, Error> {
    let truncated = invalid("the file ends inside its header; it is truncated or not safetensors");
    let room = file.len().checked_sub(PREFIX).ok_or(truncated)?;
    let mut prefix = [0; PREFIX as usize];
    file.read_into(0, &mut prefix)?;
    let len = u64::from_le_bytes(prefix);
    if len > HEADER_LIMIT as u64 {
        return Err(invalid("the header is over 100 MB, or the file is not safetensors"));
    }
    if len > room {
        return Err(truncated);
    }
    let mut header = alloc::vec![0_u8; len as usize];
    file.read_into(PREFIX, &mut header)?;
    Ok(header)
}

const fn invalid(cause: &'static str) -> Error {
    Error::new(ErrorKind::InvalidData, "open safetensors", cause)
}
