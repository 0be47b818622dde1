//! Element types, as run-time values and as Rust types.

use core::fmt;

use bytemuck::Pod;

/// Declares the enum and its lookups from one table, so that they cannot disagree.
macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $name:literal, $bits:literal;)*) => {
        /// The type of a tensor's elements. It can name every type of the safetensors format.
        ///
        /// ```
        /// use stowage::tensor::{Dtype, Element};
        ///
        /// assert_eq!(Dtype::from_name("F32"), Some(f32::DTYPE));
        /// assert_eq!(Dtype::F4.bits(), 4);
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Dtype {
            $($(#[$doc])* $variant,)*
        }

        impl Dtype {
            /// The width of one element.
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }

            /// The name that safetensors uses, such as `BF16` or `F8_E4M3`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The type that has this [`name`](Self::name).
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// The number that stands for the type in encodings. It never changes, and is never 0.
            pub(crate) const fn code(self) -> u8 {
                match self { $(Self::$variant => $code,)* }
            }

            pub(crate) const fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

dtypes! {
    /// `u8`.
    U8 = 1, "U8", 8;
    /// `i8`.
    I8 = 2, "I8", 8;
    /// `u16`.
    U16 = 3, "U16", 16;
    /// `i16`.
    I16 = 4, "I16", 16;
    /// `u32`.
    U32 = 5, "U32", 32;
    /// `i32`.
    I32 = 6, "I32", 32;
    /// `u64`.
    U64 = 7, "U64", 64;
    /// `i64`.
    I64 = 8, "I64", 64;
    /// IEEE 754 half precision.
    F16 = 9, "F16", 16;
    /// `f32`.
    F32 = 10, "F32", 32;
    /// `f64`.
    F64 = 11, "F64", 64;
    /// The upper half of an `f32`.
    Bf16 = 12, "BF16", 16;
    /// A truth value in a byte. It has no [`Element`], because not every byte is a `bool`.
    Bool = 13, "BOOL", 8;
    /// A complex number of two `f32`, the real part first.
    C64 = 14, "C64", 64;
    /// An 8-bit float with 5 exponent and 2 mantissa bits.
    F8E5M2 = 15, "F8_E5M2", 8;
    /// An 8-bit float with 4 exponent and 3 mantissa bits.
    F8E4M3 = 16, "F8_E4M3", 8;
    /// An 8-bit power of two, used as a scale.
    F8E8M0 = 17, "F8_E8M0", 8;
    /// [`F8E5M2`](Self::F8E5M2) without infinities or a negative zero.
    F8E5M2Fnuz = 18, "F8_E5M2FNUZ", 8;
    /// [`F8E4M3`](Self::F8E4M3) without infinities or a negative zero.
    F8E4M3Fnuz = 19, "F8_E4M3FNUZ", 8;
    /// A packed 6-bit float with 2 exponent and 3 mantissa bits.
    F6E2M3 = 20, "F6_E2M3", 6;
    /// A packed 6-bit float with 3 exponent and 2 mantissa bits.
    F6E3M2 = 21, "F6_E3M2", 6;
    /// A packed 4-bit float.
    F4 = 22, "F4", 4;
}

impl Dtype {
    /// The alignment of an element in bytes. It is the same on every platform, so it is 8 for `F64`
    /// even where Rust asks for only 4.
    pub const fn align(self) -> usize {
        match self {
            Self::C64 => 4,
            _ => self.bits().div_ceil(8),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that a tensor can hold: the integers up to 64 bits, `f32`, `f64` and, with the
/// `half` feature, `f16` and `bf16`. Any bytes are a valid value of it.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The same type as a value.
    const DTYPE: Dtype;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: Dtype = Dtype::$variant;
        }

        const _: () = assert!(size_of::<$type>() * 8 == Dtype::$variant.bits());
    )*};
}

elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, f32 => F32);
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, f64 => F64);
#[cfg(feature = "half")]
elements!(half::f16 => F16, half::bf16 => Bf16);
