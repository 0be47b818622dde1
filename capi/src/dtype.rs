//! The element types. Their numbers are those of the socket encoding.

use stowage::tensor::Dtype;

use crate::status::{Failure, Result, STOWAGE_UNSUPPORTED};

/// The element types, by their names in safetensors.
pub const STOWAGE_DTYPE_U8: u32 = 1;
pub const STOWAGE_DTYPE_I8: u32 = 2;
pub const STOWAGE_DTYPE_U16: u32 = 3;
pub const STOWAGE_DTYPE_I16: u32 = 4;
pub const STOWAGE_DTYPE_U32: u32 = 5;
pub const STOWAGE_DTYPE_I32: u32 = 6;
pub const STOWAGE_DTYPE_U64: u32 = 7;
pub const STOWAGE_DTYPE_I64: u32 = 8;
pub const STOWAGE_DTYPE_F16: u32 = 9;
pub const STOWAGE_DTYPE_F32: u32 = 10;
pub const STOWAGE_DTYPE_F64: u32 = 11;
pub const STOWAGE_DTYPE_BF16: u32 = 12;
pub const STOWAGE_DTYPE_BOOL: u32 = 13;
pub const STOWAGE_DTYPE_C64: u32 = 14;
pub const STOWAGE_DTYPE_F8_E5M2: u32 = 15;
pub const STOWAGE_DTYPE_F8_E4M3: u32 = 16;
pub const STOWAGE_DTYPE_F8_E8M0: u32 = 17;
pub const STOWAGE_DTYPE_F8_E5M2FNUZ: u32 = 18;
pub const STOWAGE_DTYPE_F8_E4M3FNUZ: u32 = 19;
pub const STOWAGE_DTYPE_F6_E2M3: u32 = 20;
pub const STOWAGE_DTYPE_F6_E3M2: u32 = 21;
pub const STOWAGE_DTYPE_F4: u32 = 22;

const CODES: [(u32, Dtype); 22] = [
    (STOWAGE_DTYPE_U8, Dtype::U8),
    (STOWAGE_DTYPE_I8, Dtype::I8),
    (STOWAGE_DTYPE_U16, Dtype::U16),
    (STOWAGE_DTYPE_I16, Dtype::I16),
    (STOWAGE_DTYPE_U32, Dtype::U32),
    (STOWAGE_DTYPE_I32, Dtype::I32),
    (STOWAGE_DTYPE_U64, Dtype::U64),
    (STOWAGE_DTYPE_I64, Dtype::I64),
    (STOWAGE_DTYPE_F16, Dtype::F16),
    (STOWAGE_DTYPE_F32, Dtype::F32),
    (STOWAGE_DTYPE_F64, Dtype::F64),
    (STOWAGE_DTYPE_BF16, Dtype::Bf16),
    (STOWAGE_DTYPE_BOOL, Dtype::Bool),
    (STOWAGE_DTYPE_C64, Dtype::C64),
    (STOWAGE_DTYPE_F8_E5M2, Dtype::F8E5M2),
    (STOWAGE_DTYPE_F8_E4M3, Dtype::F8E4M3),
    (STOWAGE_DTYPE_F8_E8M0, Dtype::F8E8M0),
    (STOWAGE_DTYPE_F8_E5M2FNUZ, Dtype::F8E5M2Fnuz),
    (STOWAGE_DTYPE_F8_E4M3FNUZ, Dtype::F8E4M3Fnuz),
    (STOWAGE_DTYPE_F6_E2M3, Dtype::F6E2M3),
    (STOWAGE_DTYPE_F6_E3M2, Dtype::F6E3M2),
    (STOWAGE_DTYPE_F4, Dtype::F4),
];

pub(crate) fn from_code(code: u32) -> Result<Dtype> {
    let found = CODES.iter().find(|pair| pair.0 == code).map(|pair| pair.1);
    found.ok_or(Failure::Argument("dtype", "is no element type that this version knows"))
}

pub(crate) fn code_of(dtype: Dtype) -> Result<u32> {
    let found = CODES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0);
    found.ok_or(Failure::Refused(STOWAGE_UNSUPPORTED, "the element type has no number in C"))
}
