//! Counting what a PDF's streams unpack to, before the parser unpacks them with no limit (rule I6).

use std::{
    collections::HashSet,
    io::{self, Read, Write},
};

use flate2::read::{DeflateDecoder, ZlibDecoder};
use hayro_interpret::hayro_syntax::{
    Filter, Pdf,
    object::{Array, Name, Object, Stream},
};
use memchr::memmem;

use crate::{
    limits::Budget,
    view::{Extracted, Unreadable},
};

/// How far before a stream its type is looked for.
const DICTIONARY_BYTES: usize = 1024;
/// Of one page, or one other stream. As a path, it takes ten times as much memory.
const MAX_STREAM_BYTES: u64 = 32 << 20;

/// The tables of objects are unpacked as the file is opened, so they are found without the parser.
pub(super) fn count_tables(bytes: &[u8], budget: &Budget) -> Extracted<()> {
    for at in memmem::find_iter(bytes, b"stream") {
        let before = &bytes[at.saturating_sub(DICTIONARY_BYTES)..at];
        if !before.trim_ascii_end().ends_with(b">>") {
            continue;
        }
        let dictionary = &before[memmem::rfind(before, b"obj").unwrap_or(0)..];
        let has = |name: &str| memmem::find(dictionary, name.as_bytes()).is_some();
        if has("/ObjStm") || has("/XRef") {
            let layers = memmem::find_iter(dictionary, b"/Fl").map(|_| Filter::FlateDecode);
            let layers: Vec<_> = layers.collect();
            if !layers.is_empty() {
                count(bytes[at + "stream".len()..].trim_ascii_start(), &layers, budget)?;
            }
        }
    }
    Ok(())
}

/// Images and attachments are never unpacked, so they do not count.
///
/// It says of each page whether its content is sound. The parser would take what it could, in silence.
pub(super) fn count_the_rest(pdf: &Pdf, budget: &Budget) -> Extracted<Vec<bool>> {
    let count_together = |streams: &[Stream]| {
        let room = budget.room_to_expand();
        let mut is_sound = true;
        for stream in streams {
            is_sound &= count(&stream.raw_data(), &stream.filters(), budget)?;
        }
        if room - budget.room_to_expand() > MAX_STREAM_BYTES {
            Err(Unreadable::TooComplex)
        } else {
            Ok(is_sound)
        }
    };
    let mut counted = HashSet::new();
    let mut sound = Vec::new();
    // Each page keeps its own copy of a stream that it shares.
    for page in pdf.pages().iter() {
        let several = page.raw().get::<Array>("Contents");
        let several = several.iter().flat_map(|array| array.iter::<Stream>());
        let streams: Vec<_> = several.chain(page.raw().get("Contents")).collect();
        sound.push(count_together(&streams)?);
        counted.extend(streams.iter().map(Stream::obj_id));
    }
    for stream in pdf.objects().into_iter().filter_map(Object::into_stream) {
        let is = |key: &str, value: &str| {
            stream.dict().get::<Name>(key).is_some_and(|it| it.as_str() == value)
        };
        if !counted.contains(&stream.obj_id())
            && !is("Subtype", "Image")
            && !is("Type", "EmbeddedFile")
        {
            count_together(&[stream])?;
        }
    }
    Ok(sound)
}

/// Says whether the stream is sound.
fn count(data: &[u8], filters: &[Filter], budget: &Budget) -> Extracted<bool> {
    let Some((filter, more)) = filters.split_first() else {
        return budget.expand(data.len() as u64).map(|()| true);
    };
    let mut output =
        Output { kept: (!more.is_empty()).then(Vec::new), bytes: 0, room: budget.room_to_expand() };
    // A damaged stream counts for as much as came out of it.
    let is_damaged = unpack(*filter, data, &mut output).is_err() && !data.trim_ascii().is_empty();
    budget.expand(output.bytes)?;
    let rest_is_sound = match output.kept {
        Some(unpacked) => count(&unpacked, more, budget)?,
        None => true,
    };
    Ok(rest_is_sound && !is_damaged)
}

fn unpack(filter: Filter, data: &[u8], output: &mut Output) -> io::Result<()> {
    let mut copy = |mut source: Box<dyn Read + '_>| io::copy(&mut source, output).map(drop);
    match (filter, data.first()) {
        (Filter::FlateDecode, Some(method)) if method & 0x0f == 8 => {
            copy(Box::new(ZlibDecoder::new(data)))
        }
        (Filter::FlateDecode, _) => copy(Box::new(DeflateDecoder::new(data))),
        (Filter::LzwDecode, _) => {
            let mut decoder =
                weezl::decode::Decoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
            decoder.into_stream(output).decode_all(data).status
        }
        (Filter::Ascii85Decode, _) => {
            from_base_85(data.strip_prefix(b"<~").unwrap_or(data), output)
        }
        (Filter::AsciiHexDecode, _) => {
            let digits: Vec<_> =
                data.iter().filter_map(|it| Some(char::from(*it).to_digit(16)? as u8)).collect();
            digits.chunks_exact(2).try_for_each(|pair| output.write_all(&[pair[0] << 4 | pair[1]]))
        }
        (Filter::RunLengthDecode, _) => from_runs(data, output),
        _ => output.write_all(data),
    }
}

fn from_base_85(data: &[u8], output: &mut Output) -> io::Result<()> {
    let mut group = 0_u32;
    let mut digits = 0;
    for byte in data.iter().take_while(|byte| **byte != b'~') {
        match byte {
            b'z' => digits = 5,
            b'!'..=b'u' => {
                group = group.wrapping_mul(85).wrapping_add((byte - b'!').into());
                digits += 1;
            }
            _ => {}
        }
        if digits == 5 {
            output.write_all(&group.to_be_bytes())?;
            group = 0;
            digits = 0;
        }
    }
    // A short last group is filled with the highest digit, and has one byte fewer than digits.
    let filled = (digits..5).fold(group, |group, _| group.wrapping_mul(85).wrapping_add(84));
    output.write_all(&filled.to_be_bytes()[..usize::saturating_sub(digits, 1)])
}

fn from_runs(mut data: &[u8], output: &mut Output) -> io::Result<()> {
    while let [length, first, ..] = *data {
        let literal = usize::from(length) + 1;
        let (run, used) = match length {
            ..128 => (&data[1..data.len().min(literal + 1)], literal + 1),
            _ => (&[first; 129][..257 - usize::from(length)], 2),
        };
        output.write_all(run)?;
        data = data.get(used..).unwrap_or_default();
    }
    Ok(())
}

/// Fails once it has had more than `room`.
struct Output {
    /// Only what another filter needs is kept.
    kept: Option<Vec<u8>>,
    bytes: u64,
    room: u64,
}

impl Write for Output {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.bytes += data.len() as u64;
        if self.bytes > self.room {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if let Some(kept) = &mut self.kept {
            kept.extend_from_slice(data);
        }
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
