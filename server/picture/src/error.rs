/// Why a file gives no picture. Each reads as a sentence about "the picture".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is not a PNG, JPEG, WebP or GIF file")]
    Unknown,
    #[error("is a broken {format} file: {cause}")]
    Broken { format: &'static str, cause: String },
    #[error("has {width} x {height} pixels, and the limit is {most} in all and {side} on a side")]
    TooLarge { width: usize, height: usize, most: usize, side: usize },
}
