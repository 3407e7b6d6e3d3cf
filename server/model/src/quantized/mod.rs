//! Matrices that a checkpoint stores as several tensors: codes, scales and perhaps more.

mod array;
mod matrix;
mod settings;

pub(crate) use self::array::Array;
pub(crate) use self::matrix::{Codes, Matrix};
pub(crate) use self::settings::{Method, Settings};
