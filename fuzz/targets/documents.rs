//! A change to a zip's bytes only breaks its checksum, so an input may also be a file's bare parts.

#![no_main]

use std::io::{Cursor, Write};

use zip::{ZipWriter, write::SimpleFileOptions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = match input {
        [b'Z', parts @ ..] => zipped(parts),
        [b'X', workbook @ ..] => compound(workbook),
        _ => Some(input.to_vec()),
    };
    let _ = agentfs_documents::text_of(&file.unwrap_or_default());
});

/// Names and contents take turns, with a NUL after each.
fn zipped(parts: &[u8]) -> Option<Vec<u8>> {
    let (mut zip, mut fields) =
        (ZipWriter::new(Cursor::new(Vec::new())), parts.split(|it| *it == 0));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    while let (Some(name), Some(content)) = (fields.next(), fields.next()) {
        zip.start_file(String::from_utf8_lossy(name), stored).ok()?;
        zip.write_all(content).ok()?;
    }
    Some(zip.finish().ok()?.into_inner())
}

fn compound(workbook: &[u8]) -> Option<Vec<u8>> {
    let mut file = cfb::CompoundFile::create(Cursor::new(Vec::new())).ok()?;
    file.create_stream("Workbook").ok()?.write_all(workbook).ok()?;
    Some(file.into_inner().into_inner())
}
