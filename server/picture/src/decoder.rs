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

/// What a decoder may take for a colour profile, texts and its own tables.
pub const METADATA_BYTES: usize = 8 << 20;

/// A file whose header has been read. An animation gives its first frame.
pub struct Decoder<'a> {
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
            format,
            library: Library::Jpeg(jpeg),
            size: Size::new(width, height),
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
            color: ColorType::Rgb8,
        })
    }

    fn other(file: &'a [u8], format: ImageFormat) -> Result<Self, Error> {
        let mut reader = ImageReader::with_format(Cursor::new(file), format);
        reader.limits(at_most(METADATA_BYTES));
        let mut decoder = reader.into_decoder().map_err(|cause| broken(format, cause))?;
        let (width, height) = decoder.dimensions();
        let size = Size::new(width as usize, height as usize);
        if format == ImageFormat::WebP {
            webp::check(file, size).map_err(|cause| broken(format, cause))?;
        }
        let orientation = decoder.orientation().map_err(|cause| broken(format, cause))?;
        let color = decoder.color_type();
        Ok(Self { format, library: Library::Other(Box::new(decoder)), size, orientation, color })
    }

    /// What [`read`](Self::read) returns.
    pub fn output_bytes(&self) -> usize {
        self.size.area() * usize::from(self.color.bytes_per_pixel())
    }

    /// The most that the library takes beside its output, while it reads.
    pub fn work_bytes(&self) -> usize {
        let padded = Size::new(self.size.width + 32, self.size.height + 32).area();
        let for_each_pixel = match (&self.library, self.format) {
            (Library::Jpeg(jpeg), _) if jpeg.buffers_all_coefficients() == Some(false) => 0,
            (Library::Jpeg(_), _) | (_, ImageFormat::Gif) => 8,
            (_, ImageFormat::WebP) => 12,
            _ => 0,
        };
        for_each_pixel * padded + 512 * self.size.width
    }

    /// The samples of `color`, in the machine's byte order.
    pub fn read(self) -> Result<Vec<u8>, Error> {
        let mut samples = vec![0; self.output_bytes()];
        let limits = at_most(METADATA_BYTES + 4 * self.size.area());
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
