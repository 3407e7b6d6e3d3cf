//! Pictures whose headers have been read. That is enough to count their tokens.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use penstock_budget::Tally;
use penstock_engine::PlacedPicture;
use penstock_model::{Layout, Vision};
use penstock_picture::{Digest, Error, Picture};
use penstock_wire::FieldError;

use crate::error::ApiError;

/// For a picture's places in lists, without its file and its tokens.
const PICTURE_BYTES: usize = 1024;

/// In the order of the request's sources. One that the model is only told of is absent.
#[derive(Default)]
pub struct Pictures(Vec<Option<Opened>>);

struct Opened {
    origin: Origin,
    picture: Picture,
    layout: Arc<Layout>,
}

/// Where a request has a picture.
#[derive(Clone)]
pub struct Origin {
    pub field: String,
    /// Whether the server brought the file, so that the caller has not seen it.
    pub is_linked: bool,
}

impl Pictures {
    /// It takes up to the `Picture::open_cost` of the largest file, which is not charged here.
    pub(super) fn open(
        vision: &Vision,
        files: Vec<Option<(Origin, Vec<u8>)>>,
        tally: &Tally,
    ) -> Result<Self, ApiError> {
        tally.charge(PICTURE_BYTES * files.len())?;
        let open = |(origin, file): (Origin, Vec<u8>)| {
            let picture = origin.read(|| Picture::open(file))?;
            let layout = vision.layout(picture.size()).map_err(|cause| origin.refusal(cause))?;
            tally.charge(2 * (size_of_val(&layout.tokens[..]) + size_of_val(&layout.tiles[..])))?;
            Ok::<_, ApiError>(Opened { origin, picture, layout: layout.into() })
        };
        files.into_iter().map(|it| it.map(open).transpose()).collect::<Result<_, _>>().map(Self)
    }

    /// The picture of this index among the sources, with its tokens from `start` on.
    pub fn place(&self, index: usize, start: usize) -> PlacedPicture {
        let opened = self.0.get(index).and_then(Option::as_ref);
        let Opened { picture, layout, .. } = opened.expect("a prompt names only opened pictures");
        PlacedPicture { start, picture: picture.clone(), layout: layout.clone() }
    }

    /// The first place that has this file.
    pub(super) fn origin(&self, digest: Digest) -> &Origin {
        let opened = self.0.iter().flatten().find(|it| it.picture.digest() == digest);
        &opened.expect("a prompt has only its request's pictures").origin
    }
}

impl Origin {
    /// `problem` reads as a sentence about "the picture".
    pub fn refusal(&self, problem: impl std::fmt::Display) -> ApiError {
        FieldError::new(&self.field, format!("the picture {problem}")).into()
    }

    /// Runs a decoder. Whatever stops it is the file's fault.
    pub fn read<T>(&self, decode: impl FnOnce() -> Result<T, Error>) -> Result<T, ApiError> {
        match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(Ok(result)) => Ok(result),
            // A decoder may quote the file.
            Ok(Err(Error::Broken { format, .. })) if self.is_linked => {
                Err(self.refusal(format_args!("is a broken {format} file")))
            }
            Ok(Err(error)) => Err(self.refusal(error)),
            Err(_) => Err(self.refusal("is a broken file: its decoder failed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Origin;

    #[test]
    fn a_decoder_that_panics_has_met_a_broken_file() {
        let origin = Origin { field: "messages[2].content[1]".into(), is_linked: false };
        let report = origin.read::<()>(|| panic!("out of range")).unwrap_err().report();
        assert_eq!(report.code, 400);
        assert!(report.message.contains("'messages[2].content[1]': the picture is a broken file"));
    }
}
