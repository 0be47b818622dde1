//! Walks JSON without building a tree of it.
//!
//! A tree takes up to a hundred times the size of its text. Here a value stays a slice of the text
//! until it is known to be of the wanted kind. That also keeps `serde_json` from quoting a huge value
//! in an error message.

use alloc::{borrow::Cow, string::String};
use core::fmt;

use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Error;

/// A value whose syntax has been checked.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let value: &RawValue = serde_json::from_str(str::from_utf8(text).ok()?).ok()?;
        Some(Self(value.get()))
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        match inner.contains('\\') {
            true => serde_json::from_str::<String>(self.0).ok().map(Cow::Owned),
            false => Some(Cow::Borrowed(inner)),
        }
    }

    /// The items of an array. Each is `None` unless all up to it are whole numbers.
    pub fn numbers(self) -> Option<impl Iterator<Item = Option<u64>> + Clone> {
        let inner = self.0.strip_prefix('[')?.strip_suffix(']')?.trim_ascii();
        Some(inner.split_terminator(',').map(|item| item.trim_ascii().parse().ok()))
    }

    /// Calls `visit` with each name and value of an object, until it fails. Anything but an object
    /// is the error `otherwise`.
    pub fn members(
        self,
        otherwise: Error,
        visit: impl FnMut(Cow<'a, str>, Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.0.starts_with('{') {
            return Err(otherwise);
        }
        let mut failure = otherwise;
        let members = Members { visit, failure: &mut failure };
        serde_json::Deserializer::from_str(self.0).deserialize_map(members).map_err(|_| failure)
    }
}

struct Members<'f, V> {
    visit: V,
    /// Where the error of `visit` goes, since `serde_json` has only its own.
    failure: &'f mut Error,
}

impl<'a, V: FnMut(Cow<'a, str>, Json<'a>) -> Result<(), Error>> Visitor<'a> for Members<'_, V> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let name = Json(name.get()).string().ok_or_else(|| M::Error::custom("bad name"))?;
            (self.visit)(name, Json(value.get())).map_err(|error| {
                *self.failure = error;
                M::Error::custom("refused")
            })?;
        }
        Ok(())
    }
}
