//! Paths as arguments, with or without `std`.

use core::ffi::CStr;

use crate::Error;

/// A path: a `&str`, a `&CStr` or, with `std`, a `&Path` or an `&OsStr`, or the owned form of one.
///
/// The trait is sealed.
pub trait AsPath: sealed::Bytes {}

impl<P: sealed::Bytes + ?Sized> AsPath for P {}

pub(crate) mod sealed {
    pub trait Bytes {
        /// The path, without a closing NUL.
        fn path_bytes(&self) -> &[u8];
    }
}

impl<P: sealed::Bytes + ?Sized> sealed::Bytes for &P {
    fn path_bytes(&self) -> &[u8] {
        (**self).path_bytes()
    }
}

macro_rules! paths {
    ($($($type:ty),+ => |$path:ident| $bytes:expr;)+) => {$(paths!(@each $path, $bytes, $($type),+);)+};
    (@each $path:ident, $bytes:expr, $($type:ty),+) => {$(
        impl sealed::Bytes for $type {
            fn path_bytes(&self) -> &[u8] {
                let $path = self;
                $bytes
            }
        }
    )+};
}

paths! {
    str => |path| path.as_bytes();
    CStr => |path| path.to_bytes();
}

#[cfg(feature = "alloc")]
paths! {
    alloc::string::String, alloc::ffi::CString => |path| path.as_bytes();
}

#[cfg(feature = "std")]
paths! {
    std::path::Path, std::path::PathBuf => |path| path.as_os_str().as_encoded_bytes();
    std::ffi::OsStr, std::ffi::OsString => |path| path.as_encoded_bytes();
}

/// Lends `path` to `then` as a C string on the stack.
pub(crate) fn with_c_str<T>(
    path: &(impl AsPath + ?Sized),
    operation: &'static str,
    then: impl FnOnce(&CStr) -> Result<T, Error>,
) -> Result<T, Error> {
    const PATH_MAX: usize = 4096;
    let bytes = path.path_bytes();
    let mut buffer = [0; PATH_MAX];
    let with_nul = buffer
        .get_mut(..=bytes.len())
        .ok_or(Error::invalid_input(operation, "the path is longer than 4,095 bytes"))?;
    with_nul[..bytes.len()].copy_from_slice(bytes);
    let path = CStr::from_bytes_with_nul(with_nul)
        .map_err(|_| Error::invalid_input(operation, "the path or name has a NUL byte in it"))?;
    then(path)
}
