//! A call's arguments, as tools see them.

use super::catalogue::Entry;
use crate::arguments::Arguments;
use rankscope_format::functions::{Api, Slot, Type, ccl_data_type, ccl_reduction};
use rankscope_sdk::abi;
use std::ffi::CStr;

/// Nothing is read until a tool asks.
pub enum Values<'a> {
    OfCall(&'a Arguments, &'static Entry),
    Listed(&'a [(&'static CStr, Value<'a>)]),
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Integer(i64),
    /// With the name that its API gives it.
    Constant(i64, &'static str),
    Handle(u64),
    Pointer(u64),
    Text(&'a CStr),
    Real(f64),
}

impl<'a> Values<'a> {
    pub fn get(&self, index: usize) -> Option<(&'static CStr, Value<'a>)> {
        let (arguments, entry) = match self {
            Self::OfCall(arguments, entry) => (arguments, entry),
            Self::Listed(values) => return values.get(index).copied(),
        };
        let (&(name, slot), (ty, place)) =
            entry.parameters.get(index).zip(arguments.places().nth(index))?;
        // SAFETY: the place is in the frame of a call that is in progress.
        let word = unsafe { *place } as u64;
        let constant = match slot.filter(|_| arguments.form.api == Api::Ccl) {
            Some(Slot::SendType) => ccl_data_type(u64::from(word as u32)).map(|(name, _)| name),
            Some(Slot::Reduction) => ccl_reduction(u64::from(word as u32)),
            _ => None,
        };
        let small = i64::from(word as i32);
        let value = match ty {
            Type::Int => {
                constant.map_or(Value::Integer(small), |name| Value::Constant(small, name))
            }
            Type::Long => Value::Integer(word as i64),
            Type::Handle => Value::Handle(arguments.hook().handle(word)),
            Type::Pointer => Value::Pointer(word),
            Type::UniqueId | Type::Team => Value::Pointer(place as u64),
        };
        Some((name, value))
    }
}

impl Value<'_> {
    /// Its type and its bits in a `rankscope_argument`.
    pub fn to_abi(self) -> (u64, u64) {
        match self {
            Self::Integer(value) | Self::Constant(value, _) => (abi::TYPE_INTEGER, value as u64),
            Self::Handle(word) => (abi::TYPE_HANDLE, word),
            Self::Pointer(address) => (abi::TYPE_POINTER, address),
            Self::Text(text) => (abi::TYPE_TEXT, text.as_ptr() as u64),
            Self::Real(value) => (abi::TYPE_REAL, value.to_bits()),
        }
    }

    pub fn to_text(self) -> Vec<u8> {
        match self {
            Self::Integer(value) => value.to_string().into(),
            Self::Constant(_, name) => name.into(),
            Self::Handle(word) | Self::Pointer(word) => format!("{word:#x}").into(),
            Self::Text(text) => text.to_bytes().into(),
            Self::Real(value) => value.to_string().into(),
        }
    }
}
