//! The libraries that read each format, behind one face.

use std::fmt::Display;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageFormat, ImageReader, Limits};
use zune_core::bytestream::ZCursor;
use zune_core::colorspace::ColorSpace;
use zune_core::options::DecoderOptions;
use zune_jpeg::JpegDecoder;

use crate::error::Error;
use crate::pixels::Size;
use crate::webp;

/// What a PNG's colour profile may take. It is compressed, by up to a thousand to one.
const PROFILE_BYTES: usize = 2 << 20;
/// A PNG's decoder counts one row against its limit.
const ROW_BYTES: usize = 1 << 19;
/// The 64 coefficients of a JPEG's block, and a bit for each.
const BLOCK_BYTES: usize = 64 * size_of::<i16>() + size_of::<u64>();

/// A file whose header has been read. An animation gives its first frame.
pub struct Decoder<'a> {
    file: &'a [u8],
    format: ImageFormat,
    library: Library<'a>,
    /// As stored, before the orientation turns it.
    pub size: Size,
    pub orientation: Orientation,
    pub color: ColorType,
}

enum Library<'a> {
    /// `image` would paint what is missing of a JPEG grey, and pick its arithmetic by the CPU.
    Jpeg(Box<JpegDecoder<ZCursor<&'a [u8]>>>),
    Other(Box<dyn ImageDecoder + 'a>),
}

impl<'a> Decoder<'a> {
    /// The most memory that [`new`](Self::new) takes. Lists double as they grow.
    pub fn header_bytes(file_bytes: usize, has_profile: bool) -> usize {
        3 * metadata_bytes(file_bytes, has_profile) + 4 * ROW_BYTES
    }

    pub fn new(file: &'a [u8]) -> Result<Self, Error> {
        match image::guess_format(file) {
            Ok(ImageFormat::Jpeg) => Self::jpeg(file),
            Ok(format @ (ImageFormat::Png | ImageFormat::WebP | ImageFormat::Gif)) => {
                Self::other(file, format)
            }
            _ => Err(Error::Unknown),
        }
    }

    fn jpeg(file: &'a [u8]) -> Result<Self, Error> {
        let format = ImageFormat::Jpeg;
        let options = DecoderOptions::new_safe().set_strict_mode(true);
        let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
        let options = options.jpeg_set_out_colorspace(ColorSpace::RGB);
        let mut jpeg = Box::new(JpegDecoder::new_with_options(ZCursor::new(file), options));
        jpeg.decode_headers().map_err(|cause| broken(format, cause))?;
        let (width, height) = jpeg.output_dimensions().unwrap_or_default();
        let orientation = jpeg.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        Ok(Self {
            file,
            format,
            library: Library::Jpeg(jpeg),
            size: Size::new(width, height),
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
            color: ColorType::Rgb8,
        })
    }

    fn other(mut file: &'a [u8], format: ImageFormat) -> Result<Self, Error> {
        if format == ImageFormat::WebP {
            file = webp::trimmed(file).map_err(|cause| broken(format, cause))?;
        }
        let mut reader = ImageReader::with_format(Cursor::new(file), format);
        reader.limits(at_most(metadata_bytes(file.len(), true) + ROW_BYTES));
        let mut decoder = reader.into_decoder().map_err(|cause| broken(format, cause))?;
        let (width, height) = decoder.dimensions();
        let size = Size::new(width as usize, height as usize);
        let orientation = decoder.orientation().map_err(|cause| broken(format, cause))?;
        let color = decoder.color_type();
        let library = Library::Other(Box::new(decoder));
        Ok(Self { file, format, library, size, orientation, color })
    }

    /// What [`read`](Self::read) returns.
    pub fn output_bytes(&self) -> usize {
        self.size.area() * usize::from(self.color.bytes_per_pixel())
    }

    /// The most that the library takes beside its output, while it reads.
    pub fn work_bytes(&mut self) -> Result<usize, Error> {
        let padded = Size::new(self.size.width + 32, self.size.height + 32).area();
        let own = match (&mut self.library, self.format) {
            (Library::Jpeg(jpeg), _) if jpeg.buffers_all_coefficients() == Some(false) => 0,
            (Library::Jpeg(jpeg), _) => coefficient_bytes(jpeg, padded),
            (_, ImageFormat::WebP) => {
                webp::work_bytes(self.file, self.size).map_err(|cause| self.broken(cause))?
            }
            (_, ImageFormat::Gif) => 5 * padded,
            _ => 0,
        };
        let has_profile =
            self.format == ImageFormat::Png && self.file.windows(4).any(|name| name == b"iCCP");
        Ok(Self::header_bytes(self.file.len(), has_profile) + own + 512 * self.size.width)
    }

    /// The samples of `color`, in the machine's byte order.
    pub fn read(self) -> Result<Vec<u8>, Error> {
        let mut samples = vec![0; self.output_bytes()];
        let limits = at_most(metadata_bytes(self.file.len(), true) + 4 * self.size.area());
        match self.library {
            Library::Jpeg(mut jpeg) => {
                jpeg.decode_into(&mut samples).map_err(|cause| broken(self.format, cause))
            }
            Library::Other(mut decoder) => decoder
                .set_limits(limits)
                .and_then(|()| decoder.read_image_boxed(&mut samples))
                .map_err(|cause| broken(self.format, cause)),
        }?;
        Ok(samples)
    }

    pub fn broken(&self, cause: &str) -> Error {
        broken(self.format, cause)
    }
}

/// For all the samples of a JPEG, of which chroma often has a quarter as many.
fn coefficient_bytes(jpeg: &mut JpegDecoder<ZCursor<&[u8]>>, pixels: usize) -> usize {
    let planes = jpeg.raw_output().layout().unwrap_or_default();
    let factors = planes.map(|it| (it.horizontal_sampling_factor, it.vertical_sampling_factor));
    let (across, down) =
        factors.iter().fold((1, 1), |most, it| (it.0.max(most.0), it.1.max(most.1)));
    let blocks: usize = factors.iter().map(|(across, down)| across * down).sum();
    pixels.div_ceil(64 * across * down) * blocks * BLOCK_BYTES
}

fn metadata_bytes(file_bytes: usize, has_profile: bool) -> usize {
    file_bytes + if has_profile { PROFILE_BYTES.min(file_bytes * 1032) } else { 0 }
}

fn at_most(bytes: usize) -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(bytes as u64);
    limits
}

fn broken(format: ImageFormat, cause: impl Display) -> Error {
    let format = match format {
        ImageFormat::Jpeg => "JPEG",
        ImageFormat::Png => "PNG",
        ImageFormat::WebP => "WebP",
        _ => "GIF",
    };
    Error::Broken { format, cause: cause.to_string().trim().chars().take(200).collect() }
}
