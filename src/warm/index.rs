//! The tensors of a cache, and the JSON that describes them in format version 1.
//!
//! Each has a safetensors entry under its own name, and a *record* in the metadata with what an entry
//! cannot say. Entries without a record are *fillers*: the gaps that align tensors, which safetensors
//! does not allow to be holes, and the end mark.

use alloc::{
    collections::BTreeMap,
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::ops::Range;

use serde_json::Value;

use super::format::{END_LEN, FIXED_LEN, HEADER_LIMIT, HEADER_STEP, hex};
use crate::{
    Error, ErrorKind,
    tensor::{Dtype, Element, Shape},
    weights::{Safetensors, TensorInfo},
};

pub(super) const MIN_ALIGN: usize = 64;
pub(super) const MAX_ALIGN: usize = 2 << 20;

const FINGERPRINT_KEY: &str = "stowage.fingerprint";
/// With a tensor's name after it.
const RECORD_KEY: &str = "stowage.tensor.";
/// With a number after it.
const FILLER_NAME: &str = "stowage.filler.";

/// One tensor.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) name: String,
    pub(super) shape: Shape,
    pub(super) align: usize,
    /// From the start of the data.
    pub(super) offset: u64,
    pub(super) checksum: u64,
}

/// The tensors, in the order of their bytes.
#[derive(Debug, Default)]
pub(super) struct Index {
    pub(super) entries: Vec<Stored>,
    positions: BTreeMap<String, usize>,
    /// A bound from below on the JSON's length, to refuse too many tensors early.
    least_json: usize,
}

impl Index {
    /// Puts a tensor after the others.
    pub(super) fn declare(&mut self, name: &str, shape: Shape, align: usize) -> Result<(), Error> {
        const OPERATION: &str = "declare a tensor";
        /// No record and entry together are shorter, without the name that both have.
        const LEAST_TEXT: usize = 110;
        let refuse = |cause| Err(Error::invalid_input(OPERATION, cause));
        let least_json = (self.least_json + LEAST_TEXT).saturating_add(2 * name.len());
        if least_json > HEADER_LIMIT {
            return Err(HEADER_TOO_LARGE);
        }
        if name == "__metadata__" {
            return refuse("safetensors keeps the name __metadata__ for itself; choose another");
        }
        if self.positions.contains_key(name) {
            return Err(Error::new(ErrorKind::AlreadyExists, OPERATION, "the name is taken"));
        }
        if !align.is_power_of_two() {
            return refuse("the alignment is not a power of two");
        }
        let align = align.max(shape.start_align()).max(MIN_ALIGN);
        if align > MAX_ALIGN {
            return refuse("the alignment is over 2 MiB");
        }
        let offset = self.end().next_multiple_of(align as u64);
        if offset + shape.byte_len() as u64 > (isize::MAX as usize - 2 * HEADER_LIMIT) as u64 {
            return refuse("the cache would not fit in the address space; split it into several");
        }
        self.least_json = least_json;
        self.positions.insert(name.into(), self.entries.len());
        self.entries.push(Stored { name: name.into(), shape, align, offset, checksum: 0 });
        Ok(())
    }

    /// Reads the index of `file`, whose data starts at `data_start`, unless it is inconsistent.
    pub(super) fn read(file: &Safetensors, data_start: u64) -> Option<Self> {
        let mut entries = Vec::new();
        for (name, info) in file.tensors() {
            match file.metadata(&format!("{RECORD_KEY}{name}")) {
                Some(record) => entries.push(Stored::read(name, info, record, data_start)?),
                None if name.starts_with(FILLER_NAME) => {}
                None => return None,
            }
        }
        entries.sort_by_key(|entry| (entry.offset, entry.shape.byte_len()));
        let names = entries.iter().map(|entry| entry.name.clone());
        Some(Self { positions: names.zip(0..).collect(), entries, least_json: 0 })
    }

    /// Where `name` is in `entries`.
    pub(super) fn position(&self, name: &str) -> Result<usize, Error> {
        let cause = "the cache has no tensor of that name";
        let position = self.positions.get(name).copied();
        position.ok_or(Error::new(ErrorKind::NotFound, "find a tensor", cause))
    }

    /// The shape of `name`, if its elements are `T`.
    pub(super) fn shape_of<T: Element>(&self, name: &str) -> Result<Shape, Error> {
        let shape = self.entries[self.position(name)?].shape;
        if shape.dtype() != T::DTYPE {
            return Err(Error::invalid_input("take a tensor", "it has another element type"));
        }
        Ok(shape)
    }

    /// The largest alignment of a tensor.
    pub(super) fn align(&self) -> usize {
        self.entries.iter().map(|entry| entry.align).fold(MIN_ALIGN, usize::max)
    }

    /// Where the data starts, and the file's length. The checksums change neither.
    pub(super) fn lengths(&self, fingerprint: &Fingerprint) -> Result<(usize, usize), Error> {
        let step = self.align().max(HEADER_STEP);
        match (FIXED_LEN + self.json(fingerprint).len()).next_multiple_of(step) {
            header if header > HEADER_LIMIT => Err(HEADER_TOO_LARGE),
            header => Ok((header, header + self.end() as usize + END_LEN)),
        }
    }

    /// The JSON after its fixed start.
    pub(super) fn json(&self, fingerprint: &Fingerprint) -> String {
        let mut metadata = format!(",\"{FINGERPRINT_KEY}\":{}", Value::from(&*fingerprint.0));
        let mut members = String::new();
        let names = (0_u64..).map(|number| format!("{FILLER_NAME}{number}"));
        // Fillers give way, so that no name needs escaping.
        let mut names = names.filter(|name| !self.positions.contains_key(name));
        let mut filler = |range: Range<u64>| {
            let len = (range.end - range.start) as usize;
            member(&names.next().unwrap_or_default(), Dtype::U8, &[len], range)
        };
        let mut at = 0;
        for entry in &self.entries {
            if at < entry.offset {
                members += &filler(at..entry.offset);
            }
            at = entry.end();
            let key = Value::from(format!("{RECORD_KEY}{}", entry.name));
            metadata += &format!(",{key}:\"{}\"", entry.record());
            let dims = stored_dims(&entry.shape);
            members += &member(&entry.name, entry.shape.dtype(), &dims, entry.offset..at);
        }
        format!("{metadata}}}{members}{}}}", filler(at..at + END_LEN as u64))
    }

    fn end(&self) -> u64 {
        self.entries.last().map_or(0, Stored::end)
    }
}

impl Stored {
    pub(super) fn end(&self) -> u64 {
        self.offset + self.shape.byte_len() as u64
    }

    fn record(&self) -> String {
        let (checksum, align) = (hex(self.checksum), self.align);
        let (dims, pitches) = (list(self.shape.dims()), list(self.shape.pitches()));
        format!("xxh3={checksum} align={align} dims={dims} pitches={pitches}")
    }

    fn read(name: &str, info: &TensorInfo, record: &str, data_start: u64) -> Option<Self> {
        let mut fields = record.split(' ');
        let mut field = |key| fields.next()?.strip_prefix(key);
        let numbers = |list: &str| -> Option<Vec<usize>> {
            let numbers = list.split_terminator(',').take(Shape::MAX_RANK + 1);
            numbers.map(|number| number.parse().ok()).collect()
        };
        let checksum = u64::from_str_radix(field("xxh3=")?, 16).ok()?;
        let align: usize = field("align=")?.parse().ok()?;
        let shape = Shape::new(info.dtype(), &numbers(field("dims=")?)?).ok()?;
        let shape = shape.with_pitches(&numbers(field("pitches=")?)?).ok()?;
        let range = info.range();
        let is_consistent = align.is_power_of_two()
            && (MIN_ALIGN..=MAX_ALIGN).contains(&align)
            && range.start.is_multiple_of(align as u64)
            && range.end - range.start == shape.byte_len() as u64
            && info.dims() == stored_dims(&shape)
            && fields.next().is_none();
        let offset = range.start - data_start;
        is_consistent.then(|| Self { name: name.into(), shape, align, offset, checksum })
    }
}

/// The caller's fingerprint, as the metadata has it.
#[derive(Debug)]
pub(super) struct Fingerprint(String);

impl Fingerprint {
    const LIMIT: usize = 64 << 10;

    pub(super) fn new(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > Self::LIMIT {
            let cause = "the fingerprint is over 64 KiB; pass a hash of it";
            return Err(Error::invalid_input("open a warm cache", cause));
        }
        let escape = |&byte: &u8| match byte {
            b' '..=b'~' if byte != b'%' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        Ok(Self(bytes.iter().map(escape).collect()))
    }

    pub(super) fn check(&self, file: &Safetensors) -> Result<(), super::Reason> {
        match file.metadata(FINGERPRINT_KEY) {
            Some(stored) if stored == self.0 => Ok(()),
            Some(_) => Err(super::Reason::OtherFingerprint),
            None => Err(super::Reason::Damaged),
        }
    }
}

/// The dimensions of the safetensors entry, which has no pitches: padding counts as elements.
///
/// Where a pitch is not a whole number of steps, the dimensions from there on become one.
fn stored_dims(shape: &Shape) -> Vec<usize> {
    if shape.is_dense() {
        return shape.dims().to_vec();
    }
    let (pitches, element) = (shape.pitches(), shape.dtype().bits() / 8);
    let mut dims = Vec::new();
    for (axis, pitch) in pitches.iter().enumerate() {
        match pitches.get(axis + 1) {
            Some(step) if pitch.checked_rem(*step) == Some(0) => dims.push(pitch / step),
            _ => {
                dims.push(pitch / element);
                break;
            }
        }
    }
    dims
}

/// A safetensors entry, with the comma before it.
fn member(name: &str, dtype: Dtype, dims: &[usize], range: Range<u64>) -> String {
    let (name, dims, Range { start, end }) = (Value::from(name), list(dims), range);
    format!(r#",{name}:{{"dtype":"{dtype}","shape":[{dims}],"data_offsets":[{start},{end}]}}"#)
}

fn list(numbers: &[usize]) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

const HEADER_TOO_LARGE: Error = Error::invalid_input(
    "lay out a warm cache",
    "the header would be over 16 MiB; use fewer tensors or shorter names",
);
