//! Tables of named columns, and the step that turns them into a matrix.
//!
//! [`FittedEncoder`] is saved inside models, so it always exists. The rest needs the feature `table`.

mod fitted;

pub use fitted::{Encoding, FittedEncoder, LeftOut, Reason, Source};

#[cfg(feature = "table")]
pub use {
    encoder::Encoder,
    extract::Labels,
    read::{Contents, ReadOptions, SparseFile},
    roles::suggests_identifier,
    store::{Cells, Kind, Table},
};

#[cfg(feature = "table")]
pub(crate) use stored::Numbers;

#[cfg(feature = "table")]
mod block;
#[cfg(feature = "table")]
mod cell;
#[cfg(feature = "table")]
mod encoder;
#[cfg(feature = "table")]
mod extract;
#[cfg(feature = "table")]
mod read;
#[cfg(feature = "table")]
mod roles;
#[cfg(feature = "table")]
mod store;
#[cfg(feature = "table")]
mod stored;
#[cfg(feature = "table")]
mod tally;
#[cfg(feature = "table")]
mod transform;
