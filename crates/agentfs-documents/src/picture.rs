//! Making an image one that every model's API takes (rule I8).

use std::{io::Cursor, time::Duration};

use agentfs_core::{
    Backend, Binary, Content, Error, ErrorKind, ReadOptions, ReadResult, Result, VirtualPath,
};
use agentfs_kit::documents::has_extension;
use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits, Rgb,
    RgbImage, codecs::jpeg::JpegEncoder, imageops::FilterType, metadata::Orientation,
};

use crate::isolate::Slot;

const MAX_SIDE: u32 = 2000;
/// In base64, this is just under a million.
const MAX_BYTES: usize = 749_997;
/// What an image may take in memory. It is over 80 million pixels of a photograph.
const MAX_DECODED_BYTES: u64 = 256 << 20;
const JPEG_QUALITIES: [u8; 2] = [85, 65];
const EXTENSIONS: &[&str] = &["bmp", "gif", "jpeg", "jpg", "png", "tif", "tiff", "webp"];

/// Reads any file, and fits it if it turns out to be an image.
pub(crate) async fn read(
    files: &dyn Backend,
    path: &VirtualPath,
    options: ReadOptions,
    timeout: Duration,
) -> Result<ReadResult> {
    // The caller's limit is for what it gets, and a photograph shrinks.
    let mut unlimited = options.clone();
    if has_extension(path.name(), EXTENSIONS) {
        unlimited.max_binary_bytes = None;
    }
    let mut read = files.read(path, unlimited).await?;
    let Content::Binary(file) = &mut read.content else { return Ok(read) };
    if let Some(format) =
        ImageFormat::from_mime_type(&file.mime_type).filter(ImageFormat::reading_enabled)
        && needs_fitting(file, format).await
    {
        let original = file.clone();
        match Slot::wait().await?.run(timeout, move || Ok(fit(original, format))).await? {
            Ok(Ok(fitted)) => *file = fitted,
            Ok(Err(ImageError::Limits(_))) => {
                let why = "is an image that takes over 256 MiB when it is decoded";
                return Err(Error::new(ErrorKind::TooLarge, why).at(path));
            }
            Ok(Err(cause)) => return Err(undecodable(path).with_source(cause)),
            Err(_) => return Err(undecodable(path)),
        }
    }
    match options.max_binary_bytes {
        Some(limit) if file.bytes.len() as u64 > limit => {
            Err(Error::too_large(path, file.bytes.len() as u64, limit))
        }
        _ => Ok(read),
    }
}

fn undecodable(path: &VirtualPath) -> Error {
    Error::new(
        ErrorKind::NotText,
        "is an image that is damaged, or of a kind that cannot be converted",
    )
    .at(path)
}

fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits
}

/// It reads only the header.
fn open(
    file: &Binary,
    format: ImageFormat,
) -> ImageResult<(impl ImageDecoder + use<>, Orientation)> {
    let mut reader = ImageReader::with_format(Cursor::new(file.bytes.clone()), format);
    reader.limits(limits());
    let mut decoder = reader.into_decoder()?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((decoder, orientation))
}

async fn needs_fitting(file: &Binary, format: ImageFormat) -> bool {
    let file = file.clone();
    let look = move || match open(&file, format) {
        Ok((decoder, orientation)) => {
            let (width, height) = decoder.dimensions();
            matches!(format, ImageFormat::Bmp | ImageFormat::Tiff)
                || width.max(height) > MAX_SIDE
                || file.bytes.len() > MAX_BYTES
                || orientation != Orientation::NoTransforms
        }
        // Otherwise it only starts as an image does, and is a binary file like any other.
        Err(error) => matches!(error, ImageError::Limits(_)) || file.bytes.len() > MAX_BYTES,
    };
    tokio::task::spawn_blocking(look).await.unwrap_or(true)
}

fn fit(file: Binary, format: ImageFormat) -> ImageResult<Binary> {
    let (decoder, orientation) = open(&file, format)?;
    limits().reserve(decoder.total_bytes())?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    let width = image.width();
    let height = image.height();
    let mut side = width.max(height).min(MAX_SIDE);
    let mut fitted = loop {
        if image.width().max(image.height()) > side {
            image = shrink(&image, side);
        }
        match encode(&image, format)? {
            Some(encoded) => break encoded,
            None => side = side * 3 / 4,
        }
    };
    let first_only = if format == ImageFormat::Tiff { " Only a first page is shown." } else { "" };
    fitted.note = Some(format!(
        "The image is {width} by {height} pixels ({}, {} bytes), and is shown at {} by {}.{first_only}",
        file.mime_type,
        file.bytes.len(),
        image.width(),
        image.height(),
    ));
    Ok(fitted)
}

fn shrink(image: &DynamicImage, side: u32) -> DynamicImage {
    // A filter keeps small print legible, but takes memory by the source's width. Far down,
    // averaging does as well.
    if image.width().max(image.height()) >= side * 2 {
        image.thumbnail(side, side)
    } else {
        image.resize(side, side, FilterType::CatmullRom)
    }
}

/// `None` if it is too large at this size. What was not a photograph stays sharp, if it can.
fn encode(image: &DynamicImage, original: ImageFormat) -> ImageResult<Option<Binary>> {
    let mut bytes = Vec::new();
    if original != ImageFormat::Jpeg {
        let eight_bit: DynamicImage = if image.color().has_alpha() {
            image.to_rgba8().into()
        } else {
            image.to_rgb8().into()
        };
        eight_bit.write_with_encoder(image::codecs::png::PngEncoder::new(&mut bytes))?;
        if bytes.len() <= MAX_BYTES {
            return Ok(Some(Binary::new(bytes.into(), "image/png")));
        }
    }
    let opaque = on_white(image);
    for quality in JPEG_QUALITIES {
        bytes.clear();
        JpegEncoder::new_with_quality(&mut bytes, quality).encode_image(&opaque)?;
        if bytes.len() <= MAX_BYTES {
            return Ok(Some(Binary::new(bytes.into(), "image/jpeg")));
        }
    }
    Ok(None)
}

/// JPEG has no transparency, and dark text on none would become black on black.
fn on_white(image: &DynamicImage) -> RgbImage {
    let image = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0;
        let blend = |value: u8| 255 - (u16::from(255 - value) * u16::from(alpha) / 255) as u8;
        Rgb([red, green, blue].map(blend))
    })
}
