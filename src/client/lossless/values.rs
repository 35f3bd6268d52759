//! A serializer that passes everything on, and refuses what JSON would turn into a bare `null`.

use std::fmt::Display;

use serde::ser::{self, Error, Serialize, Serializer};

/// Serializes the value, and all that is in it, through a [`Checker`].
pub(super) struct Checked<'a, T: ?Sized> {
    value: &'a T,
    is_in_some: bool,
}

impl<'a, T: ?Sized> Checked<'a, T> {
    pub fn new(value: &'a T) -> Self {
        let is_in_some = false;
        Self { value, is_in_some }
    }
}

impl<T: Serialize + ?Sized> Serialize for Checked<'_, T> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        let is_in_some = self.is_in_some;
        self.value.serialize(Checker { inner, is_in_some })
    }
}

struct Checker<S> {
    inner: S,
    /// Nothing will be written for the `Some` around the value.
    is_in_some: bool,
}

impl<S: Serializer> Checker<S> {
    fn for_null(self) -> Result<S, S::Error> {
        match self.is_in_some {
            true => Err(Error::custom(
                "it has a `Some` of `None`, `()` or null, which would arrive as `None`",
            )),
            false => Ok(self.inner),
        }
    }

    fn for_float(self, is_finite: bool) -> Result<S, S::Error> {
        match is_finite {
            true => Ok(self.inner),
            false => Err(Error::custom(
                "it has a NaN or an infinity, which JSON has no number for",
            )),
        }
    }
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $output:ident;)*) => {$(
        fn $method(self, $($argument: $kind),*) -> Result<Self::$output, S::Error> {
            self.inner.$method($($argument),*).map(pass_on!(@wrap $output))
        }
    )*};
    (@wrap Ok) => { |written| written };
    (@wrap $compound:ident) => { Parts };
}

impl<S: Serializer> Serializer for Checker<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Parts<S::SerializeSeq>;
    type SerializeTuple = Parts<S::SerializeTuple>;
    type SerializeTupleStruct = Parts<S::SerializeTupleStruct>;
    type SerializeTupleVariant = Parts<S::SerializeTupleVariant>;
    type SerializeMap = Parts<S::SerializeMap>;
    type SerializeStruct = Parts<S::SerializeStruct>;
    type SerializeStructVariant = Parts<S::SerializeStructVariant>;

    pass_on! {
        serialize_bool(value: bool) -> Ok;
        serialize_i8(value: i8) -> Ok;
        serialize_i16(value: i16) -> Ok;
        serialize_i32(value: i32) -> Ok;
        serialize_i64(value: i64) -> Ok;
        serialize_i128(value: i128) -> Ok;
        serialize_u8(value: u8) -> Ok;
        serialize_u16(value: u16) -> Ok;
        serialize_u32(value: u32) -> Ok;
        serialize_u64(value: u64) -> Ok;
        serialize_u128(value: u128) -> Ok;
        serialize_char(value: char) -> Ok;
        serialize_str(value: &str) -> Ok;
        serialize_bytes(value: &[u8]) -> Ok;
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str) -> Ok;
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_tuple_struct(name: &'static str, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: &'static str, index: u32, variant: &'static str, length: usize) -> SerializeTupleVariant;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_struct(name: &'static str, length: usize) -> SerializeStruct;
        serialize_struct_variant(name: &'static str, index: u32, variant: &'static str, length: usize) -> SerializeStructVariant;
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.collect_str(value)
    }

    fn serialize_f32(self, value: f32) -> Result<S::Ok, S::Error> {
        self.for_float(value.is_finite())?.serialize_f32(value)
    }

    fn serialize_f64(self, value: f64) -> Result<S::Ok, S::Error> {
        self.for_float(value.is_finite())?.serialize_f64(value)
    }

    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.for_null()?.serialize_none()
    }

    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        self.for_null()?.serialize_unit()
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<S::Ok, S::Error> {
        self.for_null()?.serialize_unit_struct(name)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let is_in_some = true;
        self.inner.serialize_some(&Checked { value, is_in_some })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let is_in_some = self.is_in_some;
        (self.inner).serialize_newtype_struct(name, &Checked { value, is_in_some })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        (self.inner).serialize_newtype_variant(name, index, variant, &Checked::new(value))
    }
}

/// A sequence, map or struct that is being written.
struct Parts<C>(C);

macro_rules! check_parts {
    ($($compound:ident: $($method:ident($($key:ident)?)),+;)*) => {$(
        impl<C: ser::$compound> ser::$compound for Parts<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<(), C::Error> {
                self.0.$method($($key,)? &Checked::new(value))
            })+

            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
            }
        }
    )*};
}

check_parts! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(key);
    SerializeStructVariant: serialize_field(key);
}
